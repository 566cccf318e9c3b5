extends: spread.yaml
name: spread-qmix
algorithm: qmix
steps: 5M
