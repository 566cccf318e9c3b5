"""Several scenarios of a batched environment as one, each with its share of the copies."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.envs.inspection import Inspection
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.seeds import derive
from marl_rllib.trees import Tree, map_tensors

_SET_BY_THE_TRAINER = ("with_state", "with_places", "reductions", "summed_infos")


class Mixed(BatchedEnv):
    def __init__(self, parts: Sequence[BatchedEnv], closing: ExitStack) -> None:
        """It takes over what `closing` holds."""
        self._parts, self._closing, first = parts, closing.pop_all(), parts[0]
        self.spec, self.device, self.copies = (
            first.spec,
            first.device,
            sum(it.copies for it in parts),
        )
        self.interface, self.no_state = first.interface, first.no_state
        self.won_by_survival, self.can_pause = first.won_by_survival, first.can_pause
        self.is_users_own = first.is_users_own

    def _shares(self, values: Tensor) -> Iterator[tuple[BatchedEnv, Tensor]]:
        return zip(self._parts, values.split([it.copies for it in self._parts]), strict=True)

    def seed(self, seed: int) -> None:
        for index, part in enumerate(self._parts):
            part.seed(derive(seed, "scenario", index))

    def observe_precisely(self, precise: bool) -> None:
        for part in self._parts:
            part.observe_precisely(precise)

    def reset(self, mask: Tensor | None = None) -> Observation:
        for part in self._parts:
            vars(part).update({name: getattr(self, name) for name in _SET_BY_THE_TRAINER})
        if mask is None:
            return _joined([part.reset() for part in self._parts])
        return _joined([part.reset(own) for part, own in self._shares(mask)])

    def step(self, action: Tensor) -> Step:
        return _joined_steps([part.step(own) for part, own in self._shares(action)])

    def step_only(self, action: Tensor, mask: Tensor) -> Step:
        shares = zip(self._shares(action), self._shares(mask), strict=True)
        return _joined_steps([part.step_only(own, moving) for (part, own), (_, moving) in shares])

    def inspect(self) -> Inspection:
        return self._parts[0].inspect()

    def get_state(self) -> Any:
        states = [part.get_state() for part in self._parts]
        return None if any(each is None for each in states) else states

    def set_state(self, state: Any) -> None:
        for part, own in zip(self._parts, state, strict=True):
            part.set_state(own)

    def close(self) -> None:
        self._closing.close()


def _joined(parts: Sequence[Tree]) -> Tree:
    return map_tensors(lambda *tensors: torch.cat(tensors), *parts)


def _joined_steps(steps: Sequence[Step]) -> Step:
    """One scenario may have an info that another lacks."""
    shapes = {name: each.shape[1:] for step in steps for name, each in step.info.items()}
    unknown = (
        {n: it.reward.new_full((len(it.reward), *shape), torch.nan) for n, shape in shapes.items()}
        for it in steps
    )
    return _joined(
        [replace(it, info=none | it.info) for it, none in zip(steps, unknown, strict=True)]
    )
