# MF-AC with 100 agents. For 500 or more, add --set env.kwargs.log_reward=true
name: gaussian-squeeze
env:
  id: batched/gaussian_squeeze
  kwargs: {N: 100}
algorithm:
  name: mfac
  gamma: 0
  hidden: [16]
  critic_hidden: [16]
  entropy_bonus: 0
  batch_agents: 100
  batch_steps: 320
  minibatches: 2
  lr: 2e-2
steps: 40k
resources: {envs: 16}
evaluation: {sample: true}
