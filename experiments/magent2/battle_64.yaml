# The battle of Yang et al. (2018): 64 against 64 on 40 by 40, by self-play.
# Needs the magent2 extra.
extends: battle.yaml
name: battle-64
env:
  kwargs: {map_size: 40, max_cycles: 400}
algorithm: {steps_per_update: 4, replay_gib: 3}
steps: 800k
resources: {envs: 4}
evaluation: {every: 80k}
