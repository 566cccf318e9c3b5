extends: spread.yaml
name: spread-maddpg
algorithm: maddpg
steps: 3500k
