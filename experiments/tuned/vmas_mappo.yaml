algorithm:
  reward: own
  gamma: 0.98
  td_lambda: 0.9
  batch_steps: 8192
  lr_final_fraction: 0.02
steps: 3M
resources: {envs: 512}
