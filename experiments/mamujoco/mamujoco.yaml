# One agent moves a cheetah's back leg, and another its front leg. Needs the mamujoco extra.
name: mamujoco
env: mamujoco/HalfCheetah-2x3
algorithm: {name: mappo, gamma: 0.99, td_lambda: 0.95, lr: 5e-4}
steps: 10M
