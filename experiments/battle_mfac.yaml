# MF-AC by self-play, 12 against 12. Needs the magent2 extra.
name: battle-mfac
env:
  id: magent2.environments.battle_v4
  kwargs: {map_size: 20, max_cycles: 100}
teams:
  red:
  blue: {same_as: red}
algorithm:
  name: mfac
  gamma: 0.95
  batch_steps: 256
  batch_agents: 4
  minibatches: 4
  lr: 2e-3
  advantage: q
  # With standardised advantages, the small cost of attacking stops all attacks before any lands.
  normalize_advantages: false
  normalize_rewards: false
  entropy_bonus: 0.15
steps: 100k
resources: {envs: 8}
rollout: {steps: 8}
evaluation: {every: 20k, episodes: 8}
