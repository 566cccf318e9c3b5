# The speaker has three words, and the listener five moves. It is slow to start.
extends: speaker_listener.yaml
name: speaker-listener-discrete
env:
  kwargs: {continuous_actions: false}
algorithm: {teammates: replayed}
steps: 1M
seed: [5, 6, 7, 8, 9]
