# Hanabi for two, turn by turn. The return per agent is the score. Needs the jaxmarl extra.
name: hanabi
env: jaxmarl/hanabi
algorithm: {name: ippo, gamma: 0.99, td_lambda: 0.95, lr: 5e-4, hidden: [512, 512]}
steps: 100M
