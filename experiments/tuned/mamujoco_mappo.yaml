env: mamujoco/HalfCheetah-2x3
algorithm:
  name: mappo
  share_weights: false
  activation: tanh
  critic_hidden: [128, 128]
  gamma: 0.98
  td_lambda: 0.9
  entropy_bonus: 0
  lr: 1e-3
  batch_steps: 2048
  epochs: 10
  minibatches: 4
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
steps: 1M
resources: {envs: 16}
evaluation: {every: 100k, episodes: 2}
