# The defaults were tuned on this task. Score it: marl evaluate RUN --env mpe2.simple_spread_v4
name: spread-maa2c
env: batched/simple_spread
algorithm: maa2c
steps: 5M
seed: [0, 1, 2]
