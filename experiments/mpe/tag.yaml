# MADDPG predators against IDDPG prey.
name: tag
env: batched/simple_tag
teams:
  predators:
    agents: adversary_*
    algorithm:
      <<: &shared
        encoder: mlp
        hidden: [64, 64]
        critic_hidden: [64, 64]
        layer_norm: false
        gamma: 0.9
        lr: 3e-3
        lr_final_fraction: 0.1
        batch_steps: 256
        steps_per_update: 200
      name: maddpg
      teammates: replayed
  prey:
    agents: agent_*
    algorithm:
      <<: *shared
      name: iddpg
      steps_per_update: 100   # one agent learns from a third as many decisions
      hidden: [128, 128]
      critic_hidden: [128, 128]
steps: 1M
