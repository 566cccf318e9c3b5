# MF-Q on a 20 by 20 Ising model. Change the temperature with --set algorithm.temperature=1.6
name: ising
env:
  id: batched/ising
  kwargs: {size: 20, max_cycles: 200}
algorithm:
  name: mfq
  neighborhood: graph
  temperature: 0.8
  gamma: 0
  td_lambda: 0
  normalize_rewards: false
  hidden: [32]
  lr: 1e-2
  lr_final_fraction: 0.02
  batch_steps: 128
  steps_per_update: 16
  layer_norm: false
steps: 16k
resources: {envs: 4}
evaluation: {sample: true, episodes: 4}
