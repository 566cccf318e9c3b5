"""A function's work on a GPU, launched as one CUDA graph, or in pieces around another library's."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from marl_rllib.torch_internals import copy_each
from marl_rllib.trees import flatten

MOST_GRAPHS = 8  # each keeps the memory of its intermediate results
WARM_UPS = 2  # in the first, libraries set themselves up; the second shows whether it ever waits
Result = TypeVar("Result")
_inside = ContextVar("capturing", default=False)
_recording: ContextVar["_Pieces | None"] = ContextVar("recording", default=None)


def outside(function: Callable[[Tensor], Tensor], given: Tensor, size: int) -> Tensor:
    """The `size` values that `function` makes, of the type of `given`, where no graph can go.

    A graph that is being captured ends here and goes on afterwards, and each launch calls
    `function` in between. So it may wait for the GPU, but must keep no state.
    """
    if pieces := _recording.get():
        result = given.new_zeros(size)
        pieces.end()
        pieces.launches.append(lambda: result.copy_(function(given)))
        pieces.begin()
        return result
    with _waits_told("default") if torch.cuda.get_sync_debug_mode() else nullcontext():
        return function(given)


@contextmanager
def _waits_told(mode: str) -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class _Pieces:
    """Graphs that always run in one order, and so can share their memory."""

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self._generators, self._pool = dict.fromkeys(generators), torch.cuda.graph_pool_handle()
        self.launches: list[Callable[[], Any]] = []

    def begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14.dev":  # later ones register a generator as it first draws
            for generator in self._generators:
                self._graph.register_generator_state(generator)
        # Other threads, such as JAX's, may use the GPU meanwhile.
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")

    def end(self) -> None:
        self._graph.capture_end()
        self.launches.append(self._graph.replay)

    @contextmanager
    def recording(self) -> Iterator[None]:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # which the pool could not take from
        self.begin()
        before = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(before)
            self.end()


@contextmanager
def _no_collection() -> Iterator[None]:
    """To destroy an earlier trainer's graph during a capture would break it."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Captured(Generic[Result]):
    """`function` takes and gives trees of tensors, and is captured once for each set of shapes.

    Other tensors that it uses must change in place only. Python values that it depends on must
    follow from `key`, and it may change none. It draws only from `generators`.
    """

    def __init__(
        self, name: str, function: Callable[..., Result], generators: Sequence[torch.Generator]
    ) -> None:
        self._name, self._function, self._generators = name, function, generators
        self._stream, self._failed = torch.cuda.Stream(), False
        self.forget()

    def forget(self) -> None:
        """For when a tensor that it uses has been replaced."""
        self.graphs: dict[Hashable, Callable[[list[Tensor]], Result]] = {}
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, *arguments: Any, key: Hashable = None) -> Result:
        if _inside.get() or self._failed:  # inside another, it is part of that one's graph
            return self._function(*arguments)
        tensors, structure = flatten(arguments)
        key = key, structure, tuple([(each.shape, each.dtype) for each in tensors])
        if key not in self.graphs and len(self.graphs) < MOST_GRAPHS:
            self._calls[key] += 1
            if self._calls[key] <= WARM_UPS:
                with self._aside(), self._watching(self._calls[key] == WARM_UPS):
                    return self._function(*arguments)
            try:
                self.graphs[key] = self._capture(structure.unflatten, tensors)
            except (RuntimeError, TypeError) as error:
                self._give_up(str(error).partition("\n")[0])
        graph = self.graphs.get(key)
        return graph(tensors) if graph else self._function(*arguments)

    def _give_up(self, cause: str) -> None:
        self._failed = True
        warnings.warn(f"{self._name} is no single CUDA graph: {cause:.200}", stacklevel=1)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """On the stream that captures, which cannot be the default one."""
        self._stream.wait_stream(torch.cuda.current_stream())
        before = _inside.set(True)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            _inside.reset(before)
            torch.cuda.current_stream().wait_stream(self._stream)

    @contextmanager
    def _watching(self, wanted: bool) -> Iterator[None]:
        """A wait would break a capture, which can leave the generators unusable."""
        if not wanted:
            yield
            return
        with warnings.catch_warnings(record=True, action="always") as said, _waits_told("warn"):
            yield
        if waits := [each for each in said if "called a synchronizing" in str(each.message)]:
            self._give_up(f"it waits for the GPU at {waits[0].filename}:{waits[0].lineno}.")

    def _capture(
        self, rebuild: Callable[[Any], Any], examples: list[Tensor]
    ) -> Callable[[list[Tensor]], Result]:
        inputs, pieces = [each.clone() for each in examples], _Pieces(self._generators)
        with _no_collection(), self._aside(), pieces.recording():
            outputs, structure = flatten(self._function(*rebuild(inputs)))
        if others := [each for each in outputs if not isinstance(each, Tensor)]:
            raise TypeError(f"a {type(others[0]).__name__} cannot pass through a graph.")

        @torch.no_grad()
        def launch(tensors: list[Tensor]) -> Result:
            copy_each(inputs, tensors)
            for piece in pieces.launches:
                piece()
            kept = list(map(torch.empty_like, outputs))  # the next launch writes over `outputs`
            copy_each(kept, outputs)
            result: Any = structure.unflatten(kept)
            return result  # type: ignore[no-any-return]

        return launch
