# IA2C on Gaussian squeeze. For 500 agents or more, add --set env.kwargs.log_reward=true
name: squeeze-ia2c
env:
  id: batched/gaussian_squeeze
  kwargs: {N: 100}
algorithm:
  name: ia2c
  gamma: 0
  hidden: [16]
  critic_hidden: [16]
  entropy_bonus: 0
  batch_agents: 100
  batch_steps: 160
  lr: 5e-2
  lr_final_fraction: 0.02
  critic_lr: 2e-2
  layer_norm: false
steps: 40k
resources: {envs: 16}
evaluation: {sample: true, every: 20k}
