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
  steps_per_update: 20.0
  replay_steps: 40
  lr: 0.01
  encoder: auto
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  activation: relu
  normalize_observations: true
  memory: none
  share_weights: true
  agent_id: true
  last_action: false
  window: 1
  gamma: 0.99
  reward: team_mean
  reward_scale: 1.0
  normalize_rewards: true
  time_limit: bootstrap
  value_loss: mse
  optimizer: adam
  optimizer_eps: 1.0e-05
  lr_final_fraction: 0.1
  grad_clip: 10.0
  target_update: soft
  tau: 0.1
  target_period: 200
  warmup_steps: 8
  replay_gib: 1.5
  replay_half_images: true
  epsilon:
    start: 1.0
    end: 0.05
    shape: linear
    anneal_fraction: null
    anneal_steps: null
  double_q: true
  td_lambda: 0.6
steps: 400
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 5
  learners: 0
  gpus: 0.0
  overlap: false
  restarts: 10
  memory_gib: null
rollout:
  steps: 2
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
callbacks: []
