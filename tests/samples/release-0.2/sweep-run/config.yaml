format: 1
name: sweep
env:
  id: games.py:Signs
  kwargs: {}
  wrappers: []
  imports: []
  metrics: {}
  state: auto
  processes: null
  reseed: null
  masks: []
  win_by: auto
  entities: {}
  targets: null
  max_entities: null
algorithm:
  name: vdn
  hidden:
  - 4
  warmup_steps: 40
  steps_per_update: 10
  batch_steps: 40
  replay_steps: 100
steps: 240
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 4
  learners: 0
  gpus: null
  overlap: false
  restarts: 10
  memory_gib: null
  compile: false
  cuda_graphs: null
  bf16: false
rollout:
  steps: 12
  burn_in: 2
evaluation:
  every: 120
  episodes: 4
  max_episode_steps: null
  sample: false
  steps: null
  env: {}
defaults: 2
tuned: true
checkpoint:
  keep: 0
  minutes: 5.0
  every: null
  retain: 1
  replay: null
init_from: null
tune:
  space:
    algorithm.lr:
      grid:
      - 0.01
wandb: null
callbacks: []
