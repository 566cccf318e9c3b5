extends: spread.yaml
name: spread-matd3
algorithm: matd3
steps: 3500k
