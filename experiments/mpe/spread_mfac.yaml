extends: spread.yaml
name: spread-mfac
algorithm: mfac
