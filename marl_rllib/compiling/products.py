"""Matrix products through NumPy's OpenBLAS, on the processors where torch's own are slow.

torch multiplies with MKL, which leaves AVX-512 unused on AMD's processors. OpenBLAS uses it, and on
a Zen 5 takes half the time for layers of 64 to 256 units. The choice rests on shapes and never on
timings, so that a run repeats exactly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

LEAST_PRODUCTS = 1_200_000  # below this, the cost of a call through Python outweighs the gain


@cache
def _mkl_is_slow() -> bool:
    if torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkl.is_available():
        with suppress(OSError):
            return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return False


def _repays(left: Tensor, right: Tensor) -> bool:
    return (
        left.numel() * right.shape[1] >= LEAST_PRODUCTS
        and right.shape[0] > 1  # NumPy multiplies a column by a row without BLAS
        and left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and _mkl_is_slow()
    )


@np.errstate(all="ignore")  # the trainer names the source of a non-finite value
def _by_openblas(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    out = left.new_empty(len(left), right.shape[1]) if out is None else out
    np.matmul(left.detach().numpy(), right.detach().numpy(), out=out.numpy())
    return out


# An operation of our own, so that tracing sees it.
torch.library.define("marl_rllib::product", "(Tensor left, Tensor right) -> Tensor")
torch.library.impl("marl_rllib::product", "cpu", _by_openblas)
torch.library.impl("marl_rllib::product", "meta", torch.mm)


def multiply(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """[M, K] times [K, N], inside an operation of our own: it has no gradient, and no trace."""
    return (_by_openblas if _repays(left, right) else torch.mm)(left, right, out=out)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """For a while, torch and NumPy each take so many. On small tensors, more would only wait."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _libraries().limit(limits=count, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


_libraries = cache(ThreadpoolController)  # finding them takes milliseconds


def replacements() -> dict[Any, Callable[..., Any]]:
    """What to trace in place of torch's operations."""

    def replaced(left: Tensor, right: Tensor) -> Any:
        return torch.ops.marl_rllib.product(left, right) if _repays(left, right) else NotImplemented

    return {torch.ops.aten.mm.default: replaced}
