extends: spread.yaml
name: spread-masac
algorithm: masac
steps: 5M
