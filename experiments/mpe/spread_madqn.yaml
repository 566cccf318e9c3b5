extends: spread.yaml
name: spread-madqn
algorithm: madqn
