# Four agents steer to their goals without colliding. Needs the vmas extra.
name: vmas_navigation
env: vmas/navigation
algorithm: mappo
steps: 3M
resources: {envs: 512}
