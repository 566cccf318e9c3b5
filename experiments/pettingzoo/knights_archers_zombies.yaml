# Two archers and two knights, who may die, hold off zombies. Needs the butterfly extra.
name: knights-archers-zombies
env: pettingzoo.butterfly.knights_archers_zombies_v11
teams:
  heroes: {agents: "*"}
algorithm: {name: mappo, td_lambda: 0.9, lr: 1e-3}
steps: 2M
