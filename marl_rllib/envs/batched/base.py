"""What the built-in tensor environments have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.seeds import generator, restore
from marl_rllib.trees import where

MOST_AGENTS = 1_000_000


def whole(name: str, value: Any, least: int, most: int) -> int:
    """An environment's argument, checked."""
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(
            f"env.kwargs.{name}: should be a whole number from {least} to {most:,} (got {value!r})"
        )
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"env.kwargs.{name}: should be true or false (got {value!r})")
    return value


def number(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise InputError(
            f"env.kwargs.{name}: should be a number from {least:g} to {most:g} (got {value!r})"
        )
    return float(value)


class FixedLengthEnv(BatchedEnv):
    """Episodes of `length` steps, in which every agent lives throughout and may take any action."""

    has_fixed_length = True
    terminates = False  # whether the last step is the task's end, or only a time limit
    ends_early = False  # whether _ended() may end an episode sooner

    def __init_subclass__(cls) -> None:
        """A user's class may keep anything in Python, even if it derives from one of ours."""
        cls.is_built_in = cls.__module__.startswith(str(__package__))

    def __init__(self, spec: EnvSpec, length: int, copies: int, device: torch.device) -> None:
        self.spec, self.length, self.copies, self.device = spec, length, copies, device
        self.time = torch.zeros(copies, dtype=torch.long, device=device)
        self._legal = spec.action_slots().to(device).expand(copies, -1, -1)
        self._everyone = torch.ones(copies, spec.size, dtype=torch.bool, device=device)
        self._nowhere = torch.zeros(copies, dtype=torch.bool, device=device)
        self.seed(0)

    @abstractmethod
    def restart(self, mask: Tensor) -> None:
        """Draws a new start for the copies where `mask` [E] holds."""

    @abstractmethod
    def advance(self, action: Tensor) -> Tensor:
        """Moves the world on, and returns rewards [E, N]. `time` counts the steps before this."""

    @abstractmethod
    def look(self) -> tuple[Tensor, Tensor]:
        """Observations [E, N, O] and the state [E, S]."""

    def _ended(self) -> Tensor:
        """[E] the episodes that are over before their time, if it `ends_early` and `terminates`."""
        return self._nowhere

    def info(self) -> dict[str, Tensor]:
        """Numbers [E] about the episode so far."""
        return {}

    def seed(self, seed: int) -> None:
        self.generator = generator(self.device, seed, "copies")

    @property
    def tensors(self) -> dict[str, Tensor]:
        """With the generator, all its state. Steps replace these, and never write into them."""
        return {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}

    def get_state(self) -> Any:
        return {"tensors": self.tensors, "generator": self.generator.get_state()}

    def set_state(self, state: Any) -> None:
        vars(self).update(state["tensors"])
        restore(self.generator, state["generator"], int(self.time.sum()))

    def uniform(self, shape: Sequence[int], limit: float = 1.0) -> Tensor:
        """[E, *shape] between -limit and limit."""
        values = torch.rand(self.copies, *shape, generator=self.generator, device=self.device)
        return values.mul_(2 * limit).sub_(limit)

    def _draw(self, *shape: int) -> Tensor:
        """From 0 to 1."""
        return torch.rand(shape, generator=self.generator, device=self.device)

    def _restarting(self, mask: Tensor) -> Tensor:
        """The copies to draw a start for: all of them, where asking which would be a wait."""
        return mask.nonzero()[:, 0] if mask.is_cpu else torch.arange(len(mask), device=self.device)

    def _put(self, mask: Tensor, which: Tensor, **starts: Tensor) -> None:
        """Takes the `starts` of the copies `which`, by attribute, where `mask` holds."""
        for name, new in starts.items():
            old = getattr(self, name)
            new = old.index_copy(0, which, new) if mask.is_cpu else where(mask, new, old)
            setattr(self, name, new)

    def reset(self, mask: Tensor | None = None) -> Observation:
        mask = ~self._nowhere if mask is None else mask
        self.time = self.time.masked_fill(mask, 0)
        self.restart(mask)
        return self._observe(self._everyone)

    def step(self, action: Tensor) -> Step:
        reward = self.advance(action)
        self.time = self.time + 1
        over = self.time >= self.length
        over = over | self._ended() if self.ends_early else over
        alive = self._everyone & ~over.unsqueeze(1) if self.terminates else self._everyone
        return Step(
            observation=self._observe(alive),
            reward=reward,
            terminated=over if self.terminates else self._nowhere,
            truncated=self._nowhere if self.terminates else over,
            survivors=self._everyone,
            info=self.info(),
        )

    def _observe(self, alive: Tensor) -> Observation:
        obs, state = self.look()
        return Observation(obs=obs, state=state, legal=self._legal, alive=alive, acting=alive)
