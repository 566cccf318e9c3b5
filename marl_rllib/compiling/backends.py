"""Fusing a traced graph's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from marl_rllib import torch_internals

Graph = Callable[..., Sequence[Tensor]]

_OPTIONS: dict[str, Any] = {
    "size_asserts": False,  # graphs are looked up by their inputs' shapes
    "compile_threads": 1,  # keep to the trial's CPU, and leave no pool of processes behind
}
if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
    # Most axes here are a few actions long, which wider vectors would leave half empty. Trying
    # each kind of vector on the compiler would take a third of the start-up.
    _OPTIONS |= {"cpp.simdlen": 256, "cpp.vec_isa_ok": True}


def inductor(graph: fx.GraphModule, examples: list[Tensor]) -> Graph:
    """Fused kernels from torch.compile's backend, which keeps them on disk for later runs."""
    compiled: Graph = torch_internals.inductor(graph, examples, _OPTIONS)
    return compiled
