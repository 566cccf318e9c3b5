env: batched/lbf-10x10-3p-3f
algorithm:
  name: ippo
  hidden: [128, 64]
  memory: gru
  last_action: true
  share_trunk: true
  critic_hidden: [64]
  gamma: 0.97
  td_lambda: 0.7
  entropy_bonus: 0.02
  lr: 2e-3
  critic_lr: 2e-3
  batch_steps: 4096
  minibatches: 4
  layer_norm: false
  lr_final_fraction: 0.1
steps: 2M
resources: {envs: 256}
evaluation: {sample: true}
