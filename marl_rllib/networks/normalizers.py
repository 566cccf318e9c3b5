"""Running statistics. They are buffers, so they travel and are saved with the weights."""

from typing import Any

import torch
from torch import Tensor, nn

from marl_rllib.data import replicas
from marl_rllib.networks.per_agent import PerAgent

LIMIT = 10.0  # no scaled input or reward is larger than this
EPSILON = 1e-8  # the least variance, for a feature whose size is 1 or more
TINY = 1e-37  # about the least variance that 32 bits hold
UNKNOWN = 1e20  # stands for an unknown bound on rewards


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
        """Its floor keeps rounding errors small. It shrinks with a feature, so faint ones count."""
        size = torch.addcmul(self.variance, self.mean, self.mean)
        floor = (EPSILON * torch.where(size > 0, size, 1)).clamp(TINY, EPSILON)
        return self.variance.maximum(floor).sqrt()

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
        self._merge(count, delta, variance)

    def _merge(self, count: Tensor, delta: Tensor, variance: Tensor) -> None:
        """Of `count` values whose mean is `delta` above the running one."""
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
        return (values.float() - self.mean).div_(self.deviation).clamp_(-LIMIT, LIMIT)


class AgentStandardizer(Standardizer, PerAgent):
    """Has statistics for each agent. If `precise`, it takes an origin off 64-bit values first."""

    origin: Tensor | None

    def __init__(
        self, agents: int, features: int, precise: bool, groups: Tensor | None = None
    ) -> None:
        super().__init__(features, groups=groups)
        self.count = torch.zeros(agents, 1, dtype=torch.long)
        self.mean, self.variance = torch.zeros(agents, features), torch.ones(agents, features)
        self.register_buffer("origin", self.mean.double() if precise else None)

    @torch.no_grad()
    def update(self, values: Tensor, mask: Tensor) -> None:
        """`values` are [..., N, F] and `mask` is [..., N]. With one agent, N may be left out."""
        values, mask = values.reshape(-1, *self.mean.shape), mask.reshape(-1, *self.count.shape)
        count = replicas.summed(mask.sum(0))
        weights = mask / count.clamp(min=1)
        if self.origin is not None:
            first = replicas.summed((mask * values.double()).sum(0)) / count.clamp(min=1)
            self.origin.copy_(torch.where(self.count > 0, self.origin, first))
            values = values - self.origin
        shifted = values.float() - self.mean
        delta = replicas.summed((weights * shifted).sum(0))
        variance = replicas.summed((weights * (shifted - delta).square()).sum(0))
        self._merge(count, delta, variance)

    def forward(self, values: Tensor) -> Tensor:
        own = self.per_row if len(self.mean) > 1 else Tensor.flatten
        if self.origin is not None:
            values = values - own(self.origin)
        return (values.float() - own(self.mean)).div_(own(self.deviation)).clamp_(-LIMIT, LIMIT)


def _pooled(values: Tensor, groups: Tensor) -> Tensor:
    index = groups.expand_as(values)
    return values.scatter_reduce(-1, index, values, "mean", include_self=False)[..., groups]


class ValueScaler(Standardizer):
    """Between returns and a critic's own units. Unlike inputs, returns are never clipped."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(1, enabled)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation if self.enabled else values

    def restore(self, values: Tensor) -> Tensor:
        return values * self.deviation + self.mean if self.enabled else values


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
        if not self.moments.enabled:  # though it may hold those of the run that it started from
            return torch.full_like(self.largest, self.scale)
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
