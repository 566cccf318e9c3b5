# MF-Q by self-play, 12 against 12. Needs the magent2 extra.
name: battle
env:
  id: magent2.environments.battle_v4
  kwargs: {map_size: 20, max_cycles: 100}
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
  steps_per_update: 16
  replay_gib: 1
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
steps: 100k
resources: {envs: 8}
rollout: {steps: 8}
evaluation: {every: 20k, episodes: 8}
