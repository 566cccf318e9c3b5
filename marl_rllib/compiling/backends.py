"""Two ways to run a traced graph faster."""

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


class CudaGraph:
    """Launches all of a graph's kernels in one call. Only the first `varying` inputs may move."""

    def __init__(self, graph: Graph, examples: list[Tensor], varying: int) -> None:
        self._inputs = [each.clone() for each in examples[:varying]]
        arguments = [*self._inputs, *examples[varying:]]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up, which cannot be captured
            for _ in range(3):
                graph(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        self._captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._captured):
            self._outputs = graph(*arguments)

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        torch_internals.copy_each(self._inputs, tensors[: len(self._inputs)])
        self._captured.replay()
        return [each.clone() for each in self._outputs]  # the next call writes over these
