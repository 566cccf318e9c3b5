format: 1
name: errands-mappo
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
  name: mappo
  hidden:
  - 8
  critic_hidden:
  - 8
  memory: gru
  batch_steps: 160
  epochs: 1
  minibatches: 2
  encoder: auto
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  activation: relu
  normalize_observations: true
  share_weights: true
  agent_id: true
  last_action: false
  window: 1
  gamma: 0.9
  reward: team_mean
  reward_scale: 1.0
  normalize_rewards: true
  time_limit: bootstrap
  value_loss: mse
  optimizer: adam
  optimizer_eps: 1.0e-05
  lr: 0.003
  lr_final_fraction: 0.1
  grad_clip: 10.0
  critic_lr: 0.003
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
