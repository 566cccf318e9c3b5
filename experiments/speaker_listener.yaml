# A speaker learns to tell a listener which landmark to reach. Compare with: --algo iddpg
name: speaker-listener
env: batched/simple_speaker_listener
algorithm:
  name: maddpg
  lr: 5e-3
  critic_lr: 5e-3
  critic_hidden: [64, 64]
  tau: 0.1
  logit_penalty: 1e-4    # the speaker's gradient is weak at first, and a larger penalty drowns it
  epsilon: 0.1
  batch_steps: 256
  steps_per_update: 150
steps: 750k
