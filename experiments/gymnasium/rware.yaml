# Robots fetch shelves in a warehouse. Rewards are rare, so it takes long. Needs the rware extra.
name: rware
env: gym:rware:rware-tiny-2ag-v2
algorithm: {name: mappo, hidden: [128, 128], critic_hidden: [128, 128], td_lambda: 0.9, entropy_bonus: 0.01, lr: 1e-3}
steps: 20M
