# COMA with the advantage, actor, exploration and targets of Foerster et al. (2018).
name: spread-coma-paper
env: batched/simple_spread
algorithm:
  name: coma
  advantage: q                  # the critic's Q minus the baseline
  clip: null                    # a plain policy gradient, one step per batch
  epochs: 1
  minibatches: 1
  batch_steps: 750
  entropy_bonus: 0
  normalize_advantages: false
  normalize_values: false
  epsilon: {start: 0.5, end: 0.02, anneal_fraction: 0.1}
  gamma: 0.99
  td_lambda: 0.8
  target_update: hard
  target_period: 150
  optimizer: rmsprop
  lr: 5e-4
  critic_lr: 5e-4
  lr_final_fraction: 1
  hidden: [128]
  memory: gru
  last_action: true
  critic_hidden: [128, 128]
steps: 5M
resources: {envs: 30}
