# The cheetah should run fast, and be over the speed limit in at most 25 of an episode's 1,000 steps.
# Needs the mamujoco extra.
name: speed-limit
env:
  id: mamujoco/HalfCheetah-2x3
  kwargs: {speed_limit: 3.227}
constraints: {cost: 25}
steps: 2M
