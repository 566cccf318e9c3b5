extends: spread.yaml
name: spread-pqn
algorithm: pqn
steps: 5M
