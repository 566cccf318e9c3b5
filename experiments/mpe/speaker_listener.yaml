# A speaker learns to tell a listener which landmark to reach. Compare with: --algo iddpg
name: speaker-listener
env:
  id: batched/simple_speaker_listener
  # Discrete words take longer to learn; see speaker_listener_discrete.yaml.
  kwargs: {continuous_actions: true}
algorithm:
  name: maddpg
  lr: 3e-3
  critic_lr: 5e-3
  critic_hidden: [64, 64]
  tau: 0.1
  batch_steps: 256
  steps_per_update: 150
  hidden: [64, 64]
  layer_norm: false
  gamma: 0.9
  share_weights: true
  noise: {start: 0.6}
  logit_penalty: 1e-3
  lr_final_fraction: 0.1
steps: 400k
