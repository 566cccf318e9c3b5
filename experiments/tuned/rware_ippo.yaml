algorithm:
  hidden: [128, 128]
  share_trunk: true
  critic_hidden: [64]
  td_lambda: 0.9
  entropy_bonus: 0.01
  lr: 2e-3
  critic_lr: 2e-3
  batch_steps: 8192
steps: 6M
resources: {envs: 256}
evaluation: {sample: true}
