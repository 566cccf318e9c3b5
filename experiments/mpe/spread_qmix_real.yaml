# QMIX with its defaults on mpe2 itself, where stepping the environment takes most of the time.
name: spread-qmix-real
env: mpe2.simple_spread_v4
algorithm: qmix
steps: 500k
