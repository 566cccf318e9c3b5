extends: spread.yaml
name: spread-vdn
algorithm: vdn
steps: 4M
