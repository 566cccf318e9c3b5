# Sixteen settings on three seeds each, of which ASHA stops most early.
name: spread-sweep
env: batched/simple_spread
algorithm: qmix
steps: 1M
seed: [0, 1, 2]
tune:
  space:
    algorithm: [qmix, vdn]
    algorithm.lr: {log_uniform: [3e-4, 1e-2]}
    algorithm.hidden: {choice: [[64, 64], [128]]}
  samples: 8
  scheduler: asha
