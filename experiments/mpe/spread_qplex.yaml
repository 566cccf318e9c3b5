extends: spread.yaml
name: spread-qplex
algorithm: qplex
steps: 5M
