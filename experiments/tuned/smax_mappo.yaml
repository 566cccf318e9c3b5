algorithm:
  encoder: attention
  hidden: [64]
  critic_hidden: [128, 128]
  gamma: 0.98
  td_lambda: 0.8
  entropy_bonus: 0.015
  lr: 5e-3
  batch_steps: 4096
steps: 10M
resources: {envs: 256}
