extends: spread.yaml
name: spread-facmac
algorithm: facmac
steps: 5M
