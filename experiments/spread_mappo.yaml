extends: spread.yaml
name: spread-mappo
algorithm: mappo
steps: 4M
