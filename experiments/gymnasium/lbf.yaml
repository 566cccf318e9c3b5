# Level-based foraging: two agents must lift each of two foods together. Needs the lbf extra.
# The return per agent is half of the team's, which is at most 1.
name: lbf
env: gym:lbforaging:Foraging-8x8-2p-2f-coop-v3
algorithm:
  name: mappo
  hidden: [128, 128]
  critic_hidden: [128, 128]
  gamma: 0.97
  td_lambda: 0.8
  entropy_bonus: 0.02
  epochs: 4
  lr: 1e-3
  critic_lr: 2e-3
steps: 1200k
resources: {envs: 64}
