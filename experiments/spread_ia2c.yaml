extends: spread.yaml
name: spread-ia2c
algorithm: ia2c
steps: 5M
