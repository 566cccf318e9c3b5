format: 1
name: sample
env:
  id: batched/two_step
  kwargs: {}
  wrappers: []
  imports: []
  metrics: {}
  state: auto
  processes: null
  win_by: auto
algorithm:
  name: vdn
  hidden:
  - 4
  batch_steps: 20
  steps_per_update: 20
  replay_steps: 40
steps: 400
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 5
  learners: 0
  gpus: null
  overlap: false
  restarts: 10
  memory_gib: null
rollout:
  steps: null
  burn_in: 8
evaluation:
  every: 400
  episodes: 2
  max_episode_steps: null
  sample: false
checkpoint:
  keep: 0
  minutes: 5.0
  every: null
  retain: 2
  replay: null
init_from: null
tune:
  space:
    algorithm.lr:
      grid:
      - 0.01
callbacks: []
