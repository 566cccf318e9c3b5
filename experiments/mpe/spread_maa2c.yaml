extends: spread.yaml
name: spread-maa2c
algorithm: {name: maa2c, agent_id: false}
