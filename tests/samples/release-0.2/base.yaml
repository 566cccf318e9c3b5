steps: 240
resources: {envs: 4, compile: false}
checkpoint: {retain: 1, keep: 0}
evaluation: {every: 120, episodes: 4}
rollout: {steps: 12, burn_in: 2}
