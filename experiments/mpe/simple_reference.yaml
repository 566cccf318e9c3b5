# Each agent must tell the other where to go.
name: simple-reference
env: mpe2.simple_reference_v3
algorithm: mappo
steps: 3M
