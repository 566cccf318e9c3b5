extends: spread.yaml
name: spread-coma
algorithm: coma
steps: 5M
