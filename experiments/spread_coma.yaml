# The defaults were tuned on this task. Score it: marl evaluate RUN --env mpe2.simple_spread_v4
name: spread-coma
env: batched/simple_spread
algorithm: coma
steps: 5M
seed: [0, 1, 2]
