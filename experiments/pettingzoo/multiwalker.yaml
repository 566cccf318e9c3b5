# Three walkers carry a package, with continuous actions. Needs the sisl extra.
name: multiwalker
env: pettingzoo.sisl.multiwalker_v10
algorithm: {name: mappo, gamma: 0.99, td_lambda: 0.9, lr: 1e-3}
steps: 3M
