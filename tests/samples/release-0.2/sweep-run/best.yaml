format: 1
name: sweep
env:
  id: games.py:Signs
algorithm:
  name: vdn
  hidden:
  - 4
  warmup_steps: 40
  steps_per_update: 10
  batch_steps: 40
  replay_steps: 100
  lr: 0.01
steps: 240
seed:
- 0
resources:
  envs: 4
  compile: false
rollout:
  steps: 12
  burn_in: 2
evaluation:
  every: 120
  episodes: 4
checkpoint:
  keep: 0
  retain: 1
teams: {}
