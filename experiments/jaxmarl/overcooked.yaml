# Two cooks, paid for each soup that they serve. At first they also learn from a bonus for each step
# towards one. Needs the jaxmarl extra.
name: overcooked
env:
  id: jaxmarl/overcooked
  kwargs: {layout: cramped_room}
  shaping: {shaped_reward: [[0, 1], [2500k, 0]]}
steps: 5M
