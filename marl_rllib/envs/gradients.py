"""Gradients for a batched environment, unless they would pile up in its state."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from marl_rllib.torch_defaults import as_the_user_left_them


class Gradients:
    """An environment may fit a model. One that only runs a model may never detach its state."""

    def __init__(self, env: Any) -> None:
        self._env, self._calls, self._piling_up = env, 0, False
        self._sizes: deque[int] = deque(maxlen=3)  # of its graph, at the last few looks

    @contextmanager
    def for_a_call(self) -> Iterator[None]:
        with as_the_user_left_them(), torch.no_grad() if self._piling_up else nullcontext():
            yield
        self._calls += 1
        if not self._piling_up and self._calls.bit_count() == 1:  # ever more seldom
            self._sizes.append(_graph_size(self._env))
            sizes = list(self._sizes)
            self._piling_up = len(sizes) == 3 and 0 < sizes[0] < sizes[1] < sizes[2]


def _graph_size(env: Any) -> int:
    """The operations that autograd remembers for the tensors which `env` holds."""
    met: dict[int, Any] = {}
    waiting, operations = [env], 0
    while waiting:
        value = waiting.pop()
        if id(value) in met or isinstance(value, type | FunctionType | ModuleType):
            continue
        met[id(value)] = value
        if isinstance(value, Tensor):
            waiting.append(value.grad_fn)
        elif isinstance(value, torch.autograd.graph.Node):
            operations += 1
            waiting += [node for node, _ in value.next_functions]
        elif isinstance(value, list | tuple | deque):
            waiting += value
        else:
            waiting += (
                value if isinstance(value, dict) else getattr(value, "__dict__", {})
            ).values()
    return operations
