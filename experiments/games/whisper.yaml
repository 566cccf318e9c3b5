# Each agent sees only another's cue. Compare with --set algorithm.communication=none.
name: whisper
env: whisper.py:Whisper
algorithm:
  name: mappo
  communication: attention
steps: 150k
seed: [0, 1, 2]
