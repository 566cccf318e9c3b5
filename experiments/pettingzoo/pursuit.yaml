# Eight pursuers surround evaders on a grid. Needs the sisl extra.
name: pursuit
env: pettingzoo.sisl.pursuit_v6
algorithm: {name: ippo, td_lambda: 0.9, lr: 1e-3}
steps: 500k
resources: {envs: 8}
