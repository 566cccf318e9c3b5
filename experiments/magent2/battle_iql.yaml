# IQL by self-play, 12 against 12. Needs the magent2 extra.
extends: battle.yaml
name: battle-iql
algorithm:
  name: iql
  epsilon: {end: 0.02, anneal_fraction: 0.4}
  agent_id: false
  gamma: 0.95
  td_lambda: 0.6
  normalize_rewards: false
  batch_steps: 128
  batch_agents: 4
  steps_per_update: 16
  replay_gib: 1
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
