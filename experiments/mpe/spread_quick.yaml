# The shortest way that we know to a return of -10 per agent.
name: spread-quick
env: batched/simple_spread
algorithm:
  name: maddpg
  agent_id: false
  activation: silu
  gamma: 0.7
  tau: 0.3
  lr: 1e-2
  critic_lr: 1e-2
  batch_steps: 512
  steps_per_update: 320
  replay_steps: 50k
  encoder: mlp
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
  teammates: replayed
steps: 700k
resources: {envs: 256}
rollout: {steps: 10}
evaluation: {every: 50k, episodes: 1024}
