format: 1
name: sampled
env:
  id: games.py:Signs
  kwargs:
    length: 4
  wrappers:
  - games.py:Scaled:
      factor: -3
  - frame_stack_v1:
      stack_size: 2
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
  name: mappo
  hidden:
  - 4
  critic_hidden:
  - 4
  activation: tanh
  lr: 0.01
  batch_steps: 60
  encoder: auto
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  attention_width: 32
  attention_layers: 0
  attention_heads: 4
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
  epochs: 2
  minibatches: 8
  critic_lr: 0.003
  critic: dense
  critic_memory: none
  critic_share_weights: true
  td_lambda: 0.5
  n_step: null
  clip: 0.2
  entropy_bonus: null
  normalize_advantages: true
  normalize_values: true
  value_clip: null
  epsilon:
    start: 0.0
    end: 0.0
    shape: linear
    anneal_fraction: null
    anneal_steps: null
  share_trunk: false
  preset: null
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
  sample: true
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
