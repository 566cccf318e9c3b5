# MF-Q predators against MF-AC prey, whose spaces differ. Needs the magent2 extra.
name: adversarial-pursuit
env:
  id: magent2.environments.adversarial_pursuit_v4
  kwargs: {map_size: 20, max_cycles: 100}
teams:
  predator:
  prey:
    algorithm: {name: mfac, gamma: 0.95, neighborhood: nearest, nearest: 4, batch_steps: 256, batch_agents: 4, minibatches: 4, lr: 1e-3}
algorithm:
  name: mfq
  neighborhood: radius
  radius: 6
  temperature: {start: 0.5, end: 0.02, anneal_fraction: 0.6}
  gamma: 0.95
  normalize_rewards: false
  batch_steps: 128
  batch_agents: 4
  steps_per_update: 16
  replay_gib: 1
steps: 100k
resources: {envs: 8}
rollout: {steps: 8}
evaluation: {every: 20k, episodes: 8}
