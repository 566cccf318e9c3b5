# What `make demo` trains: MADDPG on the tensor twin of mpe2's simple_spread.
extends: mpe/spread_quick.yaml
name: demo
steps: 1500k
evaluation: {every: 100k, episodes: 256}
