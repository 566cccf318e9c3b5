"""jaxmarl's environments. JAX reads these variables once, so they are set before its import."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU
os.environ.setdefault("PJRT_NPROC", "1")  # a trial keeps to one CPU
os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")  # each result is needed at once
