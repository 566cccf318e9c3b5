# QMIX with the settings of PyMARL, which include a GRU.
name: spread-qmix-paper
env: batched/simple_spread
algorithm: {name: qmix, preset: paper}
steps: 500k
