# The defaults were tuned on this task. Score it: marl evaluate RUN --env mpe2.simple_spread_v4
name: spread-maddpg
env: batched/simple_spread
algorithm: maddpg
steps: 3M
seed: [0, 1, 2]
