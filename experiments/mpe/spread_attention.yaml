# No weight of the policy depends on the number of agents: marl evaluate RUN --set env.kwargs.N=6
extends: spread_mappo.yaml
name: spread-attention
algorithm:
  encoder: attention
  attention_layers: 1
  agent_id: false
  lr: 2e-3
  entropy_bonus: [[0, 0.03], [6500k, 0.005]]
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
  batch_steps: 3200
steps: 6500k
seed: [0, 1, 2]
