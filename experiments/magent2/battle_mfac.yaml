# MF-AC by self-play, 12 against 12. Needs the magent2 extra.
extends: battle.yaml
name: battle-mfac
algorithm:
  name: mfac
  gamma: 0.95
  batch_steps: 256
  batch_agents: 4
  minibatches: 4
  lr: 2e-3
  advantage: q
  # With standardised advantages, the small cost of attacking stops all attacks before any lands.
  normalize_advantages: false
  normalize_rewards: false
  entropy_bonus: 0.15
  hidden: [64, 64]
  layer_norm: false
  lr_final_fraction: 0.1
  epochs: 2
  critic_hidden: [64, 64]
