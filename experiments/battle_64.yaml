# The battle of Yang et al. (2018): 64 against 64 on 40 by 40, by self-play.
# Needs the magent2 extra.
name: battle-64
env:
  id: magent2.environments.battle_v4
  kwargs: {map_size: 40, max_cycles: 400}
teams:
  red:
  blue: {same_as: red}
algorithm:
  name: mfq
  temperature: {start: 0.5, end: 0.02, anneal_fraction: 0.6}
  gamma: 0.95
  normalize_rewards: false
  batch_steps: 128
  batch_agents: 4
  steps_per_update: 4
  replay_gib: 3
steps: 800k
resources: {envs: 4}
rollout: {steps: 8}
evaluation: {every: 80k, episodes: 8}
