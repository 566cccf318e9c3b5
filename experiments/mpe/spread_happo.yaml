extends: spread.yaml
name: spread-happo
algorithm: happo
steps: 5M
