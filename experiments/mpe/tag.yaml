# MADDPG predators against IDDPG prey.
name: tag
env: batched/simple_tag
teams:
  predators:
    agents: adversary_*
    algorithm:
      <<: &shared {lr: 3e-3, tau: 0.05, critic_hidden: [64, 64], batch_steps: 256, steps_per_update: 200}
      name: maddpg
  prey:
    agents: agent_*
    algorithm:
      <<: *shared
      name: iddpg
      steps_per_update: 100   # one agent learns from a third as many decisions
      hidden: [128, 128]
      critic_hidden: [128, 128]
steps: 1M
