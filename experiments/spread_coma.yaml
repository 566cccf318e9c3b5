extends: spread.yaml
name: spread-coma
algorithm: coma
steps: 4M
