format: 1
name: errands-qmix
env:
  id: errands.py:Errands
  kwargs: {}
  wrappers: []
  imports: []
  metrics: {}
  state: auto
  processes: null
  win_by: auto
algorithm:
  name: qmix
  hidden:
  - 8
  memory: gru
  window: 2
  last_action: true
  mixer_width: 4
  hypernet_layers: 1
  warmup_steps: 200
  steps_per_update: 5.0
  batch_steps: 200
  replay_steps: 600
  encoder: auto
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  activation: relu
  normalize_observations: true
  share_weights: true
  agent_id: true
  gamma: 0.9
  reward: team_mean
  reward_scale: 1.0
  normalize_rewards: true
  time_limit: bootstrap
  value_loss: mse
  optimizer: adam
  optimizer_eps: 1.0e-05
  lr: 0.002
  lr_final_fraction: 0.1
  grad_clip: 10.0
  target_update: soft
  tau: 0.1
  target_period: 200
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
  mixer: paper
  mixer_kwargs: {}
  hypernet_width: 64
steps: 240
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 8
  learners: 0
  gpus: null
  overlap: false
  restarts: 10
  memory_gib: null
  compile: null
  cuda_graphs: false
  bf16: false
rollout:
  steps: 5
  burn_in: 2
evaluation:
  every: 240
  episodes: 2
  max_episode_steps: null
  sample: false
checkpoint:
  keep: 0
  minutes: 5.0
  every: null
  retain: 1
  replay: null
init_from: null
wandb: null
callbacks: []
