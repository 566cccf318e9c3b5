# Each agent sees only another's cue. Compare with --set algorithm.communication=none.
name: whisper
env: whisper.py:Whisper
algorithm:
  name: mappo
  communication: attention
  hidden: [64, 64]
  layer_norm: false
  gamma: 0.99
  td_lambda: 0.5
  lr: 3e-3
  lr_final_fraction: 0.1
  batch_steps: 3200
  epochs: 2
  critic_hidden: [64, 64]
  entropy_bonus: 0.05
steps: 150k
seed: [0, 1, 2]
