"""Users' own torch modules, each fitted to the shapes around it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_rllib import imports
from marl_rllib.envs.loading.arguments import call, parameters
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.errors import InputError
from marl_rllib.networks.per_agent import PerAgent

MakeNetwork = Callable[[int, int], nn.Module | None]  # from the sizes of inputs and outputs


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


class OwnCommunication(nn.Module):
    """A module from features [M, N, W] and who is present [M, N] to [M, N, W]."""

    def __init__(self, reference: str, kwargs: Mapping[str, Any], width: int) -> None:
        super().__init__()
        kind = imports.load(reference, "algorithm.communication")
        first = next(iter(parameters(kind).values()), None)
        named = first and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        given = [width] if named and first and first.name not in kwargs else []
        self.own = _built(reference, "communication", kwargs, *given)
        with torch.no_grad():
            output = self.own(torch.zeros(3, 2, width), torch.ones(3, 2, dtype=torch.bool))
        if not isinstance(output, Tensor) or output.shape != (3, 2, width):
            raise InputError(
                f"algorithm.communication: {reference} should keep the shape of its features "
                f"(for {[3, 2, width]} it gave {getattr(output, 'shape', type(output).__name__)})"
            )

    def forward(self, x: Tensor, present: Tensor, neighbors: Tensor | None) -> Tensor:
        heard = (x * present.unsqueeze(-1)).flatten(0, 1)
        output: Tensor = self.own(heard, present.flatten(0, 1)).reshape(x.shape)
        return torch.where(present.unsqueeze(-1), output, x)


class OwnNetwork(nn.Module):
    """Stands in for AgentNetwork, with a module that sees one frame of the whole team.

    That maps inputs [M, N, F] and `alive` [M, N] to outputs [M, N, outputs]. If it has a
    `memory_size` H, it also takes its memory [M, N, H], and gives the next one after the outputs.
    """

    def __init__(
        self,
        own: nn.Module,
        maker: str,
        outputs: int,
        remembers: bool,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.own, self._maker, self._outputs = encoder, own, maker, outputs
        self.memory_size: int = getattr(own, "memory_size", 0)
        if bool(self.memory_size) != remembers:  # batches are drawn by what the settings say
            raise InputError(
                f"{maker}: only a policy's network may have a memory_size, and it needs one "
                "exactly when algorithm.memory is set."
            )

    def _checked(self, output: Any, alive: Tensor) -> Tensor:
        if not isinstance(output, Tensor) or output.shape != (*alive.shape, self._outputs):
            raise InputError(
                f"{self._maker}: its module should give a tensor {[*alive.shape, self._outputs]} "
                f"(it gave {getattr(output, 'shape', type(output).__name__)})"
            )
        return output

    def frames(self, x: Tensor, alive: Tensor) -> Tensor:
        """[B, T, N, F] to [B, T, N, outputs], without memory."""
        x, present = x if self.encoder is None else self.encoder(x), alive.flatten(0, 1)
        output = self._checked(self.own(x.flatten(0, 1), present), present)
        return torch.unflatten(output, 0, alive.shape[:2])

    def step(
        self, x: Tensor, memory: Tensor, advance: Tensor, alive: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.memory_size:
            return self.frames(x, alive.unsqueeze(1))[:, 0], memory
        x = x if self.encoder is None else self.encoder(x)
        output, moved = self.own(x[:, 0], alive, memory)
        return self._checked(output, alive), torch.where(advance.unsqueeze(-1), moved, memory)

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        advance: Tensor,
        frames: slice,
        played: Tensor,
        alive: Tensor,
        head: bool,
    ) -> Tensor:
        if not self.memory_size:
            return self.frames(x[:, frames], alive[:, frames])
        outputs = []
        for time in range(x.shape[1]):
            memory = torch.where(played[:, time - 1, None, None], memory, 0) if time else memory
            output, memory = self.step(x[:, time, None], memory, advance[:, time], alive[:, time])
            outputs.append(output)
        return torch.stack(outputs, 1)[:, frames]
