extends: base.yaml
name: turns
env: games.py:Nim
algorithm: {name: iql, hidden: [4], memory: gru, lr: 1e-2, warmup_steps: 40, steps_per_update: 10, batch_steps: 40, replay_steps: 300}
