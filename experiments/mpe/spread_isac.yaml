extends: spread.yaml
name: spread-isac
algorithm: isac
steps: 5M
