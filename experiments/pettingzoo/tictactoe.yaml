# The first player learns against a random one. For self-play: --set teams.player_2.same_as=player_1
# Needs the classic extra.
name: tictactoe
env: pettingzoo.classic.tictactoe_v3
teams:
  player_1:
  player_2: random
algorithm:
  name: iql
  td_lambda: 0.6
  hidden: [64, 64]
  layer_norm: false
  gamma: 0.99
  lr_final_fraction: 0.1
  steps_per_update: 100
  batch_steps: 800
steps: 100k
