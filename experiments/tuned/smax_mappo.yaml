env: smax/5m_vs_6m
algorithm:
  name: mappo
  encoder: attention
  hidden: [64]
  critic_hidden: [128, 128]
  gamma: 0.98
  td_lambda: 0.8
  entropy_bonus: 0.015
  lr: 5e-3
  batch_steps: 4096
  layer_norm: false
  agent_id: true
  lr_final_fraction: 0.1
steps: 10M
resources: {envs: 256}
