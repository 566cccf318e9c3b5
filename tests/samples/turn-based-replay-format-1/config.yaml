format: 1
name: ising-mfq
env:
  id: batched/ising
  kwargs:
    size: 3
    max_cycles: 14
  wrappers: []
  imports: []
  metrics: {}
  state: auto
  processes: null
  win_by: auto
algorithm:
  name: mfq
  hidden:
  - 8
  warmup_steps: 100
  steps_per_update: 10.0
  batch_steps: 40
  replay_steps: 400
  encoder: auto
  encoder_kwargs: {}
  conv_channels:
  - 16
  - 16
  activation: relu
  normalize_observations: true
  memory: none
  share_weights: true
  agent_id: false
  last_action: false
  window: 1
  gamma: 0.9
  reward: own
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
  batch_agents: 16
  neighborhood: team
  nearest: 8
  radius: null
  behavior: boltzmann
  target_policy: boltzmann
  temperature:
    start: 1.0
    end: 0.03
    shape: exponential
    anneal_fraction: null
    anneal_steps: null
steps: 120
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
  compile: null
  cuda_graphs: false
  bf16: false
rollout:
  steps: 10
  burn_in: 8
evaluation:
  every: 120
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
