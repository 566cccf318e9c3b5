# IQL on Gaussian squeeze. For 500 agents or more, add --set env.kwargs.log_reward=true
name: squeeze-iql
env:
  id: batched/gaussian_squeeze
  kwargs: {N: 100}
algorithm:
  name: iql
  gamma: 0
  hidden: [16]
  td_lambda: 0
  batch_agents: 100
  batch_steps: 64
  steps_per_update: 80
  replay_steps: 2000
  lr: 1e-2
  lr_final_fraction: 0.02
  epsilon: {end: 0.002, shape: exponential, anneal_fraction: 0.5}
  layer_norm: false
steps: 40k
resources: {envs: 16}
evaluation: {sample: true, every: 20k}
