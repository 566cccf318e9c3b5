extends: base.yaml
name: sweep
env: games.py:Signs
algorithm: {name: vdn, hidden: [4], warmup_steps: 40, steps_per_update: 10, batch_steps: 40, replay_steps: 100}
tune:
  space:
    algorithm.lr: {grid: [1e-2]}
