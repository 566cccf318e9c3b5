"""Matrix products through oneDNN, on the processors where torch's own are slow.

torch multiplies with MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it, and
takes half as long. The choice rests on shapes and never on timings, so that a run repeats exactly.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

LEAST_PRODUCTS = 1_000_000  # below this, oneDNN's cost per call outweighs what it saves
LEAST_TRANSPOSED_WIDTH = 32  # of the result, to repay copying a transposed left side


def replacements() -> dict[Any, Callable[..., Any]]:
    """What to trace in place of torch's operations."""
    return {torch.ops.aten.mm.default: _product} if _mkl_is_slow() else {}


def _mkl_is_slow() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if wide and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        with suppress(OSError):
            return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return False


def _product(left: Tensor, right: Tensor) -> Any:
    width = right.shape[1]
    repays = left.numel() * width >= LEAST_PRODUCTS and (
        left.is_contiguous() or width >= LEAST_TRANSPOSED_WIDTH
    )
    if not (repays and left.is_cpu and left.dtype == torch.float32):
        return NotImplemented
    return torch.ops.marl_rllib.product(left.contiguous(), right)


def _by_onednn(left: Tensor, right: Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.mT, None, "none", [], "")


# An operation of our own, because the compiler takes oneDNN's only with constant weights.
torch.library.define("marl_rllib::product", "(Tensor left, Tensor right) -> Tensor")
torch.library.impl("marl_rllib::product", "cpu", _by_onednn)
torch.library.impl("marl_rllib::product", "meta", torch.mm)
