"""From a minibatch to phases' clipped gradients. This is the part that is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Loss, Method, Phase
from marl_rllib.data import replicas
from marl_rllib.data.batch import Batch
from marl_rllib.networks.layers import along_rows
from marl_rllib.networks.per_agent import only_agents

_SHOWN = ("mask", "agent_values", "values", "targets")


@dataclass
class Gradients:
    flat: Tensor  # all of a phase's parameters', end to end
    metrics: Tensor  # they stay on the device, to be read many at a time
    shown: dict[str, Any] | None  # the tensors of an Update, if the phase is watched


def in_groups(phases: Sequence[Phase]) -> list[list[Phase]]:
    """Those that share a pass together, and each of the others alone."""
    groups: list[list[Phase]] = []
    for phase in phases:
        last = groups[-1][-1] if groups else None
        if (
            phase.shared_pass
            and last
            and (last.shared_pass, last.period) == (phase.shared_pass, phase.period)
        ):
            groups[-1].append(phase)
        else:
            groups.append([phase])
    return groups


class Differentiator:
    """One backward pass, for a group of phases."""

    def __init__(self, method: Method[Any], phases: Sequence[Phase], bf16: bool) -> None:
        self._method, self.phases, self._bf16 = method, phases, bf16
        self.watched = False
        self.metric_names: dict[str, list[str]] = {}  # by phase; known after the first call

    def __call__(self, batch: Batch) -> tuple[Gradients, ...]:
        precision = torch.autocast(batch.valid.device.type, torch.bfloat16, self._bf16)
        with only_agents(self._method, batch.agents), along_rows(batch.played), precision:
            if shared_pass := self.phases[0].shared_pass:
                batch = shared_pass(batch)
            losses = [phase.loss(batch) for phase in self.phases]
        means, shares = [loss.mean() for loss in losses], list(map(_share, losses))
        parameters = [each for phase in self.phases for each in phase.parameters]
        weighted = [mean * share for mean, share in zip(means, shares, strict=True)]
        gradients = iter(torch.autograd.grad(weighted, parameters, materialize_grads=True))
        found = []
        for phase, loss, mean, share in zip(self.phases, losses, means, shares, strict=True):
            self.metric_names[phase.name] = ["grad_norm", "loss", *loss.metrics]
            flat = torch.cat([next(gradients).flatten() for _ in phase.parameters])
            row = _summary(loss, mean.detach())
            if replicas.count > 1:  # what one learner would find on the joined batch
                sizes = [len(flat), len(row)]
                flat, row = replicas.summed(torch.cat([flat, row * share])).split_with_sizes(sizes)
            norm = torch.linalg.vector_norm(flat)
            if (clip := self._method.settings.grad_clip) is not None:
                flat = flat * (clip / (norm + 1e-6)).clamp(max=1)
            shown = {"loss": mean.detach()} | {name: getattr(loss, name) for name in _SHOWN}
            row = torch.cat([norm.unsqueeze(0), row])
            found.append(Gradients(flat, row, shown if self.watched else None))
        return tuple(found)


def _share(loss: Loss) -> Tensor | int:
    """This learner's share of the entries that count."""
    if replicas.count == 1:
        return 1
    counted: Tensor = torch.broadcast_tensors(loss.mask, loss.entries)[0].sum()
    return counted / replicas.summed(counted).clamp(min=1)


@torch.no_grad()
def _summary(loss: Loss, mean: Tensor) -> Tensor:
    row = mean.unsqueeze(0)
    if loss.metrics:
        mask, *metrics = torch.broadcast_tensors(loss.mask, *loss.metrics.values())
        sums = torch.where(mask, torch.stack(metrics), 0).flatten(1).sum(1)
        row = torch.cat([row, sums / mask.sum().clamp(min=1)])
    return row
