extends: base.yaml
name: sampled
env:
  id: games.py:Signs
  kwargs: {length: 4}
  wrappers:
    - games.py:Scaled: {factor: -3}
    - frame_stack_v1: {stack_size: 2}
algorithm: {name: mappo, hidden: [4], critic_hidden: [4], activation: tanh, lr: 1e-2, batch_steps: 60}
evaluation: {sample: true}
