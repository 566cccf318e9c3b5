# MAPPO predators against MAPPO prey.
name: tag-mappo
env: batched/simple_tag
teams:
  predators: {agents: adversary_*}
  prey: {agents: agent_*}
algorithm:
  name: mappo
  encoder: mlp
  hidden: [64, 64]
  layer_norm: false
  agent_id: true
  gamma: 0.9
  lr: 3e-3
  lr_final_fraction: 0.1
  critic_hidden: [64, 64]
  own_reward_share: 0
  entropy_bonus: 0.05
steps: 1M
