# No weight depends on the number of agents: marl evaluate RUN --set env.kwargs.N=6
extends: spread.yaml
name: spread-attention
algorithm:
  name: maddpg
  encoder: attention
  agent_id: false
steps: 3500k
seed: [0, 1, 2]
