"""Sums over the learners of a trial. With one learner, all of this costs nothing."""

import torch
from torch import Tensor, distributed


class LostPeer(RuntimeError):
    """Another learner of the trial stopped answering."""


rank, count = 0, 1


def join() -> None:
    """From now on this process is one of those in torch's default process group."""
    global rank, count
    rank, count = distributed.get_rank(), distributed.get_world_size()


def _reduced(value: Tensor, operation: str) -> Tensor:
    if count > 1:
        value = value.clone()
        try:
            distributed.all_reduce(value, getattr(distributed.ReduceOp, operation))
        except RuntimeError as error:
            raise LostPeer(str(error)) from error
    return value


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
