env: smax/5m_vs_6m
algorithm:
  name: qmix
  encoder: attention
  attention_width: 64
  hidden: [128]
  gamma: 0.98
  batch_steps: 480
  steps_per_update: 256
  epsilon: {end: 0.02, anneal_fraction: 0.06}
  mixer: paper
  time_limit: bootstrap
  layer_norm: false
  agent_id: true
  lr_final_fraction: 0.1
steps: 5M
resources: {envs: 256}
rollout: {steps: 10}
