"""Users' own torch modules, built from an import path."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_rllib import imports
from marl_rllib.envs.arguments import call
from marl_rllib.envs.spaces import Space
from marl_rllib.errors import InputError
from marl_rllib.networks.per_agent import PerAgent


def _built(reference: str, key: str, kwargs: Mapping[str, Any], *arguments: Any) -> nn.Module:
    kind = imports.load(reference, f"algorithm.{key}")
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"algorithm.{key}: {reference} is not a subclass of torch.nn.Module")
    module: nn.Module = call(kind, kwargs, f"algorithm.{key}_kwargs", *arguments)
    return module


def _unflattened(space: Space, flat: Tensor) -> Any:
    """[M, size] in the space's own structure. Discrete parts stay one-hot."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        boxlike = isinstance(space, spaces.Box | spaces.MultiBinary)
        return flat.reshape(-1, *space.shape) if boxlike and space.shape else flat
    keys: Any = (
        sorted(space.spaces, key=str) if isinstance(space, spaces.Dict) else range(len(space))
    )
    pieces = flat.split_with_sizes([spaces.flatdim(space[key]) for key in keys], -1)
    parts = {key: _unflattened(space[key], piece) for key, piece in zip(keys, pieces, strict=True)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


class OwnEncoder(PerAgent):
    """[M, N, observation] to [M, N, size], through one module or one for each of `stack` agents."""

    def __init__(
        self, reference: str, kwargs: Mapping[str, Any], space: Space, stack: int | None
    ) -> None:
        super().__init__()
        self._space = space
        self.own = nn.ModuleList(
            _built(reference, "encoder", kwargs, space) for _ in range(stack or 1)
        )
        with torch.no_grad():  # which also gives lazy layers their shapes
            blank = torch.zeros(2, spaces.flatdim(space))
            features, *_ = (module(_unflattened(space, blank)) for module in self.own)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            raise InputError(
                f"algorithm.encoder: {reference} should turn M observations into a tensor [M, F] "
                f"(for 2 it gave {getattr(features, 'shape', type(features).__name__)})"
            )
        self.size = features.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        if len(self.own) == 1:
            features = self.own[0](_unflattened(self._space, x.flatten(0, 1)))
            return torch.unflatten(features, 0, x.shape[:2])
        agents = range(len(self.own)) if self.present is None else self.present[0].tolist()
        columns = zip(agents, x.unbind(1), strict=True)
        return torch.stack([self.own[n](_unflattened(self._space, each)) for n, each in columns], 1)


class OwnMixer(nn.Module):
    """Utilities [B, T, N] and a state [B, T, S] to [B, T, 1]."""

    def __init__(
        self,
        reference: str,
        kwargs: Mapping[str, Any],
        agents: int,
        state: int,
        encoder: nn.Module | None,
    ) -> None:
        super().__init__()
        self.encoder, self.own = encoder, _built(reference, "mixer", kwargs, agents, state)
        with torch.no_grad():
            value = self.own(torch.zeros(3, agents), torch.zeros(3, state))
        if not isinstance(value, Tensor) or value.shape not in ((3,), (3, 1)):
            raise InputError(
                f"algorithm.mixer: {reference} should turn utilities [M, N] and states [M, S] into "
                f"values [M] (for 3 it gave {getattr(value, 'shape', type(value).__name__)})"
            )

    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        state = state if self.encoder is None else self.encoder(state)
        value: Tensor = self.own(utilities.flatten(0, 1), state.flatten(0, 1))
        return value.reshape(*utilities.shape[:2], 1)
