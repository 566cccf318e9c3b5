"""Collectors that launch a whole collection as one CUDA graph."""

from typing import Any, cast

import torch

from marl_rllib.compiling.captured import Captured
from marl_rllib.data.batch import Batch
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.games.game import Move
from marl_rllib.games.stepper import traceable
from marl_rllib.planning.plan import Plan
from marl_rllib.training.collector import Collector, Play
from marl_rllib.training.source import Players


def make_collector(plan: Plan, env: BatchedEnv, players: Players, runner: int = 0) -> Collector:
    kind = Collector
    if plan.speedups.graphs_on(env.device) and not (plan.teacher or plan.controllers):
        if (built_in := traceable(env)) and not built_in.ends_early:
            kind = ClockedCollector
        elif env.is_pure and not (plan.burn_in and plan.episodes_per_row):  # see _all_ended()
            kind = CapturedCollector
    return kind(plan, env, players, runner)


class CapturedCollector(Collector):
    """For an environment whose whole state is in its `tensors`, and which takes steps unasked."""

    carries_decisions = False  # a graph has one shape, so the prefix has to cover every wait

    def restart(self, env_steps: int) -> None:
        super().restart(env_steps)
        self._graph = Captured("A collection", self._alone, self._generators())

    def _generators(self) -> list[torch.Generator]:
        return [self.policy.generator]

    def _key(self) -> Any:
        """What Python decides about the coming collection."""
        return None

    def _rows(self) -> dict[str, Batch]:
        state, batches = self._graph(self._take_out(), key=self._key())
        self._put_back(state)
        return batches

    def _alone(self, state: tuple[Any, ...]) -> tuple[Any, dict[str, Batch]]:
        """A collection as a function of tensors."""
        self._put_back(state)
        batches = super()._rows()
        return self._take_out(), batches

    def _take_out(self) -> tuple[Any, ...]:
        tensors = cast(FixedLengthEnv, self._env).tensors
        return tensors, self.game.take_out(), self._prefix, self._memories

    def _put_back(self, state: tuple[Any, ...]) -> None:
        tensors, game, self._prefix, self._memories = state
        vars(self._env).update(tensors)
        self.game.put_back(game)


class ClockedCollector(CapturedCollector):
    """For a built-in environment whose clock says when its episodes end."""

    _env: FixedLengthEnv

    def _generators(self) -> list[torch.Generator]:
        return [self.policy.generator, self._env.generator]

    def _key(self) -> tuple[int, bool]:
        """The steps that fill a row, and whether the last one ends an episode."""
        time, length, room, steps = int(self._env.time[0]), self._env.length, self._plan.row_room, 0
        while room > 0:
            steps += 1
            room -= 1 + ((time + steps) % length == 0)
        self._steps, self._ends = steps, (time + steps) % length == 0
        return self._steps, self._ends

    def _fill_rows(self, play: Play) -> None:
        play.steps(self._steps)

    def _all_ended(self, last: Move) -> bool:
        return self._ends
