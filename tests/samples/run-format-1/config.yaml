format: 1
name: two-step
env:
  id: batched/two_step
  kwargs: {}
  wrappers: []
algorithm:
  name: qmix
  gamma: 0.99
  epsilon:
    start: 1.0
    end: 1.0
    shape: linear
    anneal_fraction: 0.2
    anneal_steps: null
  td_lambda: 0.0
  steps_per_update: 8.0
  batch_steps: 64
  lr: 0.005
  memory: gru
  hidden:
  - 16
  hypernet_width: 16
  mixer_width: 8
  activation: relu
  share_weights: true
  agent_id: true
  last_action: false
  window: 1
  normalize_observations: true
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
  warmup_steps: 200
  replay_steps: null
  replay_gib: 1.5
  double_q: true
  mixer: damped
  hypernet_layers: 2
steps: 10000
seed:
- 0
resources:
  env_runners: 0
  envs: 16
  learners: 0
  gpus: null
rollout:
  steps: 2
  burn_in: 8
evaluation:
  every: 5000
  episodes: 125
  max_episode_steps: 10000
checkpoint:
  keep: 1
callbacks: []
