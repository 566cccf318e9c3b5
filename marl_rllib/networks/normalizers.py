"""Running statistics. They are buffers, so they travel and are saved with the weights."""

from typing import Any

import torch
from torch import Tensor, nn

from marl_rllib.data import replicas

LIMIT = 10.0  # no scaled input or reward is larger than this
UNKNOWN = 1e20  # a reward beyond any


class Standardizer(nn.Module):
    """Shifts and scales each feature by its running mean and deviation; the identity until fed."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    groups: Tensor | None

    def __init__(self, features: int, enabled: bool = True, groups: Tensor | None = None) -> None:
        """Features with the same index in `groups` [F] pool their statistics."""
        super().__init__()
        self.register_buffer("groups", groups, persistent=False)
        self.enabled = enabled and features > 0
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))

    @property
    def deviation(self) -> Tensor:
        return (self.variance + 1e-8).sqrt()

    @torch.no_grad()
    def update(self, values: Tensor, mask: Tensor) -> None:
        """Merges in `values` [..., F] where `mask` [...] holds (Chan's update)."""
        if not self.enabled:
            return
        values = values.reshape(-1, len(self.mean)).float()
        count = replicas.summed(mask.sum())
        weights = mask.reshape(-1) / count.clamp(min=1)
        shifted = values - self.mean
        delta = replicas.summed(weights @ shifted)
        variance = replicas.summed(weights @ shifted.sub_(delta).square_())
        self.count += count
        share = count / self.count.clamp(min=1)
        self.variance.lerp_(variance, share).add_(delta.square() * share * (1 - share))
        self.mean += delta * share
        if self.groups is not None:
            mean = _pooled(self.mean, self.groups)
            self.variance.copy_(_pooled(self.variance + (self.mean - mean).square(), self.groups))
            self.mean.copy_(mean)

    def forward(self, values: Tensor) -> Tensor:
        if not self.enabled:
            return values.float()
        return (values - self.mean).div_(self.deviation).clamp_(-LIMIT, LIMIT)


def _pooled(values: Tensor, groups: Tensor) -> Tensor:
    return values.scatter_reduce(0, groups, values, "mean", include_self=False)[groups]


class ValueScaler(Standardizer):
    """Between returns and a critic's own units. Unlike inputs, returns are never clipped."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(1, enabled)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def restore(self, values: Tensor) -> Tensor:
        return values * self.deviation + self.mean


class RewardScaler(nn.Module):
    """Multiplies rewards by `scale`, over their running root mean square if `normalize`.

    It never centres them: a shift would change how much ending an episode is worth.
    """

    largest: Tensor

    def __init__(self, scale: float, normalize: bool) -> None:
        super().__init__()
        self.scale = scale
        self.moments = Standardizer(1, normalize)
        self.register_buffer("largest", torch.zeros(()))

    @torch.no_grad()
    def update(self, reward: Tensor, mask: Tensor) -> None:
        if self.moments.enabled:
            self.moments.update(reward, mask.expand_as(reward))
            self.largest.clamp_(min=replicas.largest(torch.where(mask, reward.abs(), 0).max()))

    @property
    def factor(self) -> Tensor:
        size = (self.moments.variance + self.moments.mean.square()).sqrt()[0]
        size = size.maximum(self.largest / LIMIT)  # a rare reward must not become a huge one
        return self.scale / torch.where(self.largest > 0, size, 1)

    def forward(self, reward: Tensor) -> Tensor:
        return reward * self.factor


class RewardRange(nn.Module):
    """The lowest and the highest reward seen, or 0, which an ended episode earns."""

    extremes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("extremes", torch.zeros(2))
        self.register_load_state_dict_pre_hook(self._unknown_if_unsaved)

    @staticmethod
    def _unknown_if_unsaved(
        _: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any
    ) -> None:
        """Weights of version 0.1 have none, and may have been learnt from any rewards."""
        state.setdefault(f"{prefix}extremes", torch.tensor([-UNKNOWN, UNKNOWN]))

    @torch.no_grad()
    def update(self, reward: Tensor, mask: Tensor) -> None:
        low, high = torch.where(mask, reward, 0).aminmax()
        self.extremes[0].clamp_(max=-replicas.largest(-low))
        self.extremes[1].clamp_(min=replicas.largest(high))
