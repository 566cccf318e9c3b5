format: 1
name: stages
env:
  id: batched/simple_spread
  kwargs:
    N: 2
    max_cycles: 5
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
  name: qmix
  encoder: attention
  agent_id: false
  attention_width: 4
  attention_heads: 2
  attention_layers: 1
  communication: attention
  mixer: attention
  mixer_width: 4
  hypernet_width: 4
  hidden:
  - 4
  batch_steps: 10
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  activation: relu
  normalize_observations: true
  memory: none
  share_weights: true
  last_action: false
  window: 1
  communication_kwargs: {}
  max_neighbors: 8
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
  warmup_steps: 2
  steps_per_update: 16.0
  replay_steps: null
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
  mixer_kwargs: {}
  hypernet_layers: 2
steps: 120
seed:
- 0
teams: {}
resources:
  env_runners: 0
  envs: 2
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
  burn_in: 8
evaluation:
  every: 60
  episodes: 2
  max_episode_steps: null
  sample: false
  steps: null
  env: {}
checkpoint:
  keep: 0
  minutes: 5.0
  every: null
  retain: 2
  replay: null
init_from: null
stages:
- step: 60
  env:
    kwargs:
      N: 3
wandb: null
callbacks: []
