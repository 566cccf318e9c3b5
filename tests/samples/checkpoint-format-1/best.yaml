format: 1
name: sample
env:
  id: batched/two_step
algorithm:
  name: vdn
  hidden:
  - 4
  batch_steps: 20
  steps_per_update: 20
  replay_steps: 40
  lr: 0.01
steps: 400
seed:
- 0
resources:
  envs: 5
evaluation:
  every: 400
  episodes: 2
checkpoint:
  keep: 0
teams: {}
