"""What JAX and jaxmarl must find as they are imported, by an adapter or by a user's code."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def ready_for_jax(gpu: bool = False) -> Iterator[None]:
    """Around code that may import them. `gpu` says that this process is to use one.

    JAX opens every GPU that it sees, even to compute on the CPU. It reads JAX_PLATFORMS as it is
    imported. The variable is then taken back, since processes that start later may have a GPU.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU
    os.environ.setdefault("PJRT_NPROC", "1")  # a trial keeps to one CPU
    with ExitStack() as undo:
        if "JAX_PLATFORMS" not in os.environ:
            os.environ["JAX_PLATFORMS"] = "" if gpu or _ray_gave_a_gpu() else "cpu"
            undo.callback(os.environ.pop, "JAX_PLATFORMS", None)
        elif (platforms := os.environ["JAX_PLATFORMS"]) and "cpu" not in platforms:
            os.environ["JAX_PLATFORMS"] += ",cpu"  # where an environment is probed and first reset
        for name in ("stdout", "stderr"):  # jaxmarl goes back to the originals, and then prints
            undo.callback(setattr, sys, f"__{name}__", getattr(sys, f"__{name}__"))
            setattr(sys, f"__{name}__", getattr(sys, name))
        yield


def _ray_gave_a_gpu() -> bool:
    """Ray leaves every GPU visible to a worker that asked for none."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and ray.get_gpu_ids())
