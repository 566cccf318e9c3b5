# QMIX on the tensor twin of simple_spread. Score it with: marl evaluate RUN --env mpe2.simple_spread_v4
name: spread-qmix
env: batched/simple_spread
algorithm: qmix
steps: 5M
seed: [0, 1, 2]
