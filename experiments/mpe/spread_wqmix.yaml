extends: spread.yaml
name: spread-wqmix
algorithm: wqmix
steps: 5M
