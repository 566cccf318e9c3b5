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
  steps_per_update: 10.0
  batch_steps: 40
  replay_steps: 100
  lr: 0.01
  encoder: auto
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  attention_width: 32
  attention_layers: 0
  attention_heads: 4
  activation: relu
  normalize_observations: true
  layer_norm: false
  memory: none
  share_weights: true
  agent_id: true
  last_action: false
  window: 1
  communication: none
  communication_kwargs: {}
  max_neighbors: 8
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
  bound_targets: false
  preset: null
steps: 240
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 4
  learners: 0
  gpus: 0.0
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
wandb: null
callbacks: []
