extends: spread.yaml
name: spread-ia2c
algorithm:
  name: ia2c
  batch_steps: 512
  lr_final_fraction: 0.3
  critic_hidden: [64, 64]
  critic_lr: 3e-3
  agent_id: false
