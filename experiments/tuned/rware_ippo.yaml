env: batched/rware-tiny-4ag
algorithm:
  name: ippo
  hidden: [128, 128]
  share_trunk: true
  critic_hidden: [64]
  td_lambda: 0.9
  entropy_bonus: 0.01
  lr: 2e-3
  critic_lr: 2e-3
  batch_steps: 8192
  layer_norm: false
  lr_final_fraction: 0.1
steps: 6M
resources: {envs: 256}
evaluation: {sample: true}
