# Trained with six agents, as a yardstick for spread_attention.yaml's policy when it plays six.
extends: spread_mappo.yaml
name: spread-attention-6
env: {id: batched/simple_spread, kwargs: {N: 6}}
algorithm:
  encoder: attention
  critic: attention
  agent_id: false
  lr: 2e-3
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
steps: 1M
seed: [0, 1, 2]
