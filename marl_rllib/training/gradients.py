"""From a minibatch to one phase's clipped gradients. This is the part that is compiled."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Loss, Method, Phase
from marl_rllib.data import replicas
from marl_rllib.data.batch import Batch
from marl_rllib.networks.per_agent import only_agents

_SHOWN = ("mask", "agent_values", "values", "targets")


@dataclass
class Gradients:
    flat: Tensor  # all parameters', end to end
    metrics: Tensor  # they stay on the device, to be read many at a time
    shown: dict[str, Any] | None  # the tensors of an Update, if the phase is watched


class Differentiator:
    def __init__(self, method: Method[Any], phase: Phase, bf16: bool) -> None:
        self._method, self._phase, self._bf16 = method, phase, bf16
        self.watched = False
        self.metric_names: list[str] = []  # known after the first call

    def __call__(self, batch: Batch) -> Gradients:
        precision = torch.autocast(batch.valid.device.type, torch.bfloat16, self._bf16)
        with only_agents(self._method, batch.agents), precision:
            loss = self._phase.loss(batch)
        mean = loss.mean()
        gradients = list(torch.autograd.grad(mean, self._phase.parameters, materialize_grads=True))
        row = _summary(loss, mean.detach())
        self.metric_names = ["grad_norm", "loss", *loss.metrics]
        if replicas.count > 1:  # what one learner would find on the joined batch
            counted = torch.broadcast_tensors(loss.mask, loss.entries)[0].sum()
            row, *gradients = replicas.weighted_means([row, *gradients], counted)
        flat = torch.cat([each.flatten() for each in gradients])
        norm = torch.linalg.vector_norm(flat)
        if (clip := self._method.settings.grad_clip) is not None:
            flat = flat * (clip / (norm + 1e-6)).clamp(max=1)
        shown = {"loss": mean.detach()} | {name: getattr(loss, name) for name in _SHOWN}
        return Gradients(flat, torch.cat([norm.unsqueeze(0), row]), shown if self.watched else None)


@torch.no_grad()
def _summary(loss: Loss, mean: Tensor) -> Tensor:
    row = mean.unsqueeze(0)
    if loss.metrics:
        mask, *metrics = torch.broadcast_tensors(loss.mask, *loss.metrics.values())
        sums = torch.where(mask, torch.stack(metrics), 0).flatten(1).sum(1)
        row = torch.cat([row, sums / mask.sum().clamp(min=1)])
    return row
