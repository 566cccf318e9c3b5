extends: spread.yaml
name: spread-mfq
algorithm: {name: mfq, td_lambda: 0}
