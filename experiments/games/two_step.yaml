# The two-step game under uniform exploration (Rashid et al., 2018). QMIX earns 8; with --algo vdn, 7.
name: two-step
env: batched/two_step
algorithm:
  name: qmix
  gamma: 0.99
  epsilon: 1
  td_lambda: 0        # a λ-return would mix in what the random behaviour earns
  steps_per_update: 8
  batch_steps: 64
  lr: 5e-3
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
steps: 10k
resources: {envs: 16}
