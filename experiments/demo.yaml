# What `make demo` trains: QMIX on the tensor twin of mpe2's simple_spread.
name: demo
env: batched/simple_spread
algorithm: qmix
steps: 1500k
