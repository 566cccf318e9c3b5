# MF-Q against IQL, 12 against 12, both learning. Needs the magent2 extra.
name: battle-two-algorithms
env:
  id: magent2.environments.battle_v4
  kwargs: {map_size: 20, max_cycles: 100}
teams:
  red:
  blue:
    algorithm: {name: iql, gamma: 0.95, batch_steps: 128, batch_agents: 4, replay_gib: 0.5}
algorithm:
  name: mfq
  temperature: {start: 0.5, end: 0.02, anneal_fraction: 0.6}
  gamma: 0.95
  normalize_rewards: false
  batch_steps: 128
  batch_agents: 4
  steps_per_update: 16
  replay_gib: 0.5
steps: 100k
resources: {envs: 8}
rollout: {steps: 8}
evaluation: {every: 20k, episodes: 8}
