# Two stalkers and three zealots against the same, scripted. Needs the smax extra.
name: smax
env: smax/2s3z
algorithm: mappo
steps: 2M
