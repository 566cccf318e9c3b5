# MF-Q against IQL, 12 against 12, both learning. Needs the magent2 extra.
extends: battle.yaml
name: battle-two-algorithms
teams:
  blue:
    algorithm: {name: iql, gamma: 0.95, batch_steps: 128, batch_agents: 4, replay_gib: 1}
