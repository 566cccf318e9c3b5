extends: spread.yaml
name: spread-ippo
algorithm: ippo
steps: 3M
