# MAPPO predators against MAPPO prey.
name: tag-mappo
env: batched/simple_tag
teams:
  predators: {agents: adversary_*}
  prey: {agents: agent_*}
algorithm: mappo
steps: 1M
