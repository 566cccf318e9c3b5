# MF-Q by self-play in a battle of 12 against 12. Needs the magent2 extra.
name: battle
env:
  id: magent2.environments.battle_v4
  kwargs: {map_size: 20, max_cycles: 100}
teams:
  red:
  blue: {same_as: red}
algorithm:
  name: mfq
  gamma: 0.95
  batch_steps: 64
  steps_per_update: 16
  replay_gib: 1
steps: 100k
resources: {envs: 8}
evaluation: {every: 20k, episodes: 8}
