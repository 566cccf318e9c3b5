extends: turns.yaml
name: turns-on-policy
algorithm: {name: ippo, hidden: [4], critic_hidden: [4], lr: 1e-2, batch_steps: 160}
