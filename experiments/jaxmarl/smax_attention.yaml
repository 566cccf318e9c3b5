# Eight marines against eight, with a policy that fits any map. Needs the smax extra.
name: smax-attention
env: smax/8m
algorithm:
  name: mappo
  encoder: attention
  critic: attention
  agent_id: false
  lr: 2e-3
  hidden: [64, 64]
  layer_norm: false
  gamma: 0.99
  lr_final_fraction: 0.1
  critic_hidden: [64, 64]
  td_lambda: 0.5
  entropy_bonus: 0.05
steps: 1M
evaluation: {every: 25k, episodes: 64}
tune: {metric: evaluation/info/won, target: 0.75}
seed: [0, 1, 2]
