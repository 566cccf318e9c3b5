# Two cooks, paid only for each soup that they serve. Needs the jaxmarl extra.
name: overcooked
env:
  id: jaxmarl/overcooked
  kwargs: {layout: cramped_room}
  metrics: {shaped_reward: sum}
algorithm: {name: ippo, gamma: 0.99, td_lambda: 0.95}
steps: 5M
