"""A function that runs as a graph wherever it can, and as it is written elsewhere."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from marl_rllib.compiling import backends
from marl_rllib.compiling.captured import Captured
from marl_rllib.compiling.tracer import trace
from marl_rllib.trees import flatten

MOST_SHAPES = 4  # each takes seconds to compile; any further ones run as written
Result = TypeVar("Result")


@dataclass(frozen=True)
class Speedups:
    compile: bool = False
    cuda_graphs: bool = False
    bf16: bool = False
    built_in: bool = False  # whether the teams run only our code, which is known to suit a graph

    def graphs_on(self, device: torch.device) -> bool:
        return self.cuda_graphs and device.type == "cuda"

    def faster(
        self,
        name: str,
        function: Callable[..., Result],
        device: torch.device,
        generators: Sequence[torch.Generator],
        buffers: Iterable[Tensor] = (),
    ) -> Callable[..., Result]:
        if self.compile:
            function = Compiled(name, function, generators, buffers)
        return Captured(name, function, generators) if self.graphs_on(device) else function


class Compiled(Generic[Result]):
    """`function` takes and gives trees of tensors, and is traced once for each set of shapes.

    Other tensors that it uses must change in place only, and Python values not at all. It may
    write to `buffers`, and draw from `generators`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Result],
        generators: Sequence[torch.Generator],
        buffers: Iterable[Tensor] = (),
    ) -> None:
        self._name, self._function = name, function
        self._generators, self._buffers = generators, list(buffers)
        self.graphs: dict[tuple[torch.Size, ...], Callable[[list[Tensor]], Result]] = {}
        self._failed = False

    def __call__(self, *arguments: Any) -> Result:
        tensors, _ = flatten(arguments)
        shapes = tuple([each.shape for each in tensors])
        if shapes not in self.graphs and not self._failed and len(self.graphs) < MOST_SHAPES:
            try:
                with self._leaving_no_mark():
                    self.graphs[shapes] = self._build(arguments, tensors)
            except Exception as error:  # no compiler, or code that cannot be traced
                self._failed = True
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                warnings.warn(f"{self._name} runs uncompiled. {cause:.200}", stacklevel=1)
        graph = self.graphs.get(shapes)
        return graph(tensors) if graph else self._function(*arguments)

    @contextmanager
    def _leaving_no_mark(self) -> Iterator[None]:
        streams = [each.get_state() for each in self._generators]
        values = [each.clone() for each in self._buffers]
        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
                yield
        finally:
            for generator, stream in zip(self._generators, streams, strict=True):
                generator.set_state(stream)
            for buffer, value in zip(self._buffers, values, strict=True):
                buffer.copy_(value)

    def _build(
        self, arguments: tuple[Any, ...], tensors: list[Tensor]
    ) -> Callable[[list[Tensor]], Result]:
        traced = trace(self._function, arguments)

        def inputs(tensors: list[Tensor]) -> list[Tensor]:
            drawn = [draw() for draw in traced.draws]
            return [*[each.contiguous() for each in tensors], *drawn, *traced.held]

        with torch.no_grad():
            graph = backends.inductor(traced.graph, inputs([each.clone() for each in tensors]))

        def run(tensors: list[Tensor]) -> Result:
            result: Result = traced.rebuild(graph(*inputs(tensors)))
            return result

        return run
