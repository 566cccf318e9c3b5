# MF-Q on Gaussian squeeze. For 500 agents or more, add --set env.kwargs.log_reward=true
name: squeeze-mfq
env:
  id: batched/gaussian_squeeze
  kwargs: {N: 100}
algorithm:
  name: mfq
  gamma: 0
  hidden: [16]
  td_lambda: 0
  # One agent's effect is tiny beside the reward's drift, which these three take out.
  dueling: true
  standardize_rewards: true
  replay_steps: 160
  temperature: 0.01
  batch_agents: null
  batch_steps: 128
  steps_per_update: 80
  lr: 5e-4
  lr_final_fraction: 0.02
  layer_norm: false
steps: 40k
resources: {envs: 16}
evaluation: {sample: true, every: 20k}
