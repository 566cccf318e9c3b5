format: 3
name: simple_spread-qmix
env:
  id: batched/simple_spread
  kwargs: {}
  wrappers: []
  imports: []
  python: null
  metrics: {}
  state: auto
  processes: null
  timeout: null
  max_lost_fraction: 0.2
  reseed: null
  masks: []
  win_by: auto
  entities: {}
  targets: null
  max_entities: null
  max_agents: {}
algorithm:
  name: qmix
  priority: 0.6
  encoder: attention
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  attention_width: 32
  attention_layers: 0
  attention_heads: 4
  activation: relu
  normalize_observations: true
  hidden:
  - 128
  layer_norm: true
  memory: none
  share_weights: true
  agent_id: false
  last_action: false
  action_parts: false
  window: 1
  communication: none
  communication_kwargs: {}
  max_neighbors: 8
  gamma: 0.8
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
  warmup_steps: 400
  steps_per_update: 4.0
  batch_steps: 200
  replay_steps: null
  replay_gib: 1.5
  replay_half_images: true
  priority_correction:
    start: 0.4
    end: 1.0
    shape: linear
    anneal_fraction: 1.0
    anneal_steps: null
  epsilon:
    start: 1.0
    end: 0.05
    shape: linear
    anneal_fraction: null
    anneal_steps: null
  double_q: true
  td_lambda: 0.6
  bound_targets: true
  mixer: paper
  mixer_kwargs: {}
  mixer_width: 32
  hypernet_layers: 2
  hypernet_width: 64
  preset: null
  own_reward_share:
    start: 0.0
    end: 0.0
    shape: linear
    anneal_fraction: null
    anneal_steps: null
steps: 20000
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 128
  processes: 0
  learners: 0
  gpus: null
  overlap: false
  restarts: 10
  memory_gib: null
  compile: null
  cuda_graphs: null
  bf16: false
rollout:
  steps: 25
  burn_in: 8
evaluation:
  every: 1000
  episodes: 8
  max_share: null
  max_episode_steps: null
  sample: false
  steps: null
  env: {}
checkpoint:
  keep: 20
  minutes: 5.0
  every: null
  retain: 2
  replay: null
init_from: null
wandb: null
callbacks: []
