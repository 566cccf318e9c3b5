# The shortest way that we know to a return of -10 per agent.
name: spread-quick
env: batched/simple_spread
algorithm: maddpg
steps: 1M
evaluation: {every: 50k, episodes: 1024}
