extends: spread.yaml
name: spread-iddpg
algorithm: iddpg
