# Twenty pistons roll a ball, from pixels. Needs the butterfly extra.
name: pistonball
env:
  id: pettingzoo.butterfly.pistonball_v6
  wrappers:
    - color_reduction_v0: {mode: B}
    - resize_v1: {x_size: 42, y_size: 42}
    - frame_stack_v1: {stack_size: 3}
algorithm: {name: ippo, td_lambda: 0.9, lr: 5e-4, batch_agents: 8}
steps: 200k
resources: {envs: 4}
