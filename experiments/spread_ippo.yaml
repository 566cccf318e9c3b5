# The defaults were tuned on this task. Score it: marl evaluate RUN --env mpe2.simple_spread_v4
name: spread-ippo
env: batched/simple_spread
algorithm: ippo
steps: 5M
seed: [0, 1, 2]
