env: mamujoco/HalfCheetah-2x3
algorithm:
  name: masac
  share_weights: false
  hidden: [128, 128]
  gamma: 0.98
  alpha: 0.2
  target_entropy: -0.5
  lr: 1e-3
  critic_lr: 1e-3
  tau: 0.01
  steps_per_update: 8
  batch_steps: 128
  replay_steps: 300k
  layer_norm: false
  lr_final_fraction: 0.1
  teammates: replayed
steps: 400k
resources: {envs: 8}
evaluation: {every: 50k, episodes: 2}
