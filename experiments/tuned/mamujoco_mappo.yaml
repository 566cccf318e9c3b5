algorithm:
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
steps: 1M
resources: {envs: 16}
evaluation: {every: 100k, episodes: 2}
