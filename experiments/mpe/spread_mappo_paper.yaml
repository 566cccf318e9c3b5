# MAPPO with the settings of Yu et al. (2022), which include GRUs.
name: spread-mappo-paper
env: batched/simple_spread
algorithm: {name: mappo, preset: paper}
steps: 500k
