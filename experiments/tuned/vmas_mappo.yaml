env: vmas/navigation
algorithm:
  name: mappo
  reward: own
  gamma: 0.98
  td_lambda: 0.9
  batch_steps: 8192
  lr_final_fraction: 0.02
  hidden: [64, 64]
  layer_norm: false
  lr: 3e-3
  critic_hidden: [64, 64]
  entropy_bonus: 0.005
steps: 3M
resources: {envs: 512}
