"""Sums over the learners of a trial. With one learner, all of this costs nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast

import torch
from torch import Tensor, distributed


class LostPeer(RuntimeError):
    """Another learner of the trial stopped answering."""


rank, count = 0, 1
_turn: Tensor | None = None  # while exchanges are only recorded


def join() -> None:
    """From now on this process is one of those in torch's default process group."""
    global rank, count
    rank, count = distributed.get_rank(), distributed.get_world_size()


def _exchanged(value: Tensor, operation: str, turn: Tensor | None = None) -> Tensor:
    value = value.clone(memory_format=torch.contiguous_format)
    try:
        if _turn is None:
            distributed.all_reduce(value, getattr(distributed.ReduceOp, operation))
    except RuntimeError as error:
        raise LostPeer(str(error)) from error
    return value


@cache
def _operator() -> Callable[[Tensor, str, Tensor], Tensor]:
    """It claims to write to `turn`, so a compiler keeps all exchanges, and in their order."""
    name = "marl_rllib::exchanged"
    torch.library.define(name, "(Tensor value, str operation, Tensor(a!) turn) -> Tensor")
    torch.library.impl(name, "default", _exchanged)
    torch.library.register_fake(name, lambda value, operation, turn: value.new_empty(value.shape))
    return cast(Callable[[Tensor, str, Tensor], Tensor], torch.ops.marl_rllib.exchanged)


@contextmanager
def recording_exchanges(tracing: bool, turn: Tensor) -> Iterator[None]:
    """While one learner traces, exchanges are recorded and not made. The others may not trace."""
    global _turn
    _turn = turn if tracing else None
    try:
        yield
    finally:
        _turn = None


def _reduced(value: Tensor, operation: str) -> Tensor:
    if count == 1:
        return value
    if _turn is None:
        return _exchanged(value, operation)
    return _operator()(value.detach(), operation, _turn)


def summed(value: Tensor) -> Tensor:
    return _reduced(value, "SUM")


def largest(value: Tensor) -> Tensor:
    return _reduced(value, "MAX")


def fewest(number: int, device: torch.device) -> int:
    return number if count == 1 else int(_reduced(torch.tensor(number, device=device), "MIN"))


def weighted_means(values: list[Tensor], weight: Tensor) -> list[Tensor]:
    """Each value's mean over the learners, in one exchange. `weight` is this one's count."""
    if count == 1:
        return values
    flat = summed(torch.cat([*(each.flatten() for each in values), values[0].new_ones(1)]) * weight)
    means = (flat[:-1] / flat[-1].clamp(min=1)).split_with_sizes([each.numel() for each in values])
    return [mean.view_as(value) for mean, value in zip(means, values, strict=True)]
