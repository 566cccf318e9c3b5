# The defaults were tuned on this task. Score it: marl evaluate RUN --env mpe2.simple_spread_v4
name: spread-matd3
env: batched/simple_spread
algorithm: matd3
steps: 3M
seed: [0, 1, 2]
