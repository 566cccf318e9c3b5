# The same, but it first learns to win with three marines against three.
extends: smax_attention.yaml
name: smax-curriculum
env: smax/3m
stages:
  - {score: 0.75, metric: evaluation/info/won, env: smax/8m}
