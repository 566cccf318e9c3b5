extends: spread.yaml
name: spread-iql
algorithm: iql
steps: 5M
