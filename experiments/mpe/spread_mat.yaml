extends: spread.yaml
name: spread-mat
algorithm: mat
steps: 5M
