"""One copy of a Python environment that plays several scenarios in turn."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from marl_rllib.envs.python.simulator import About, Outcome, Simulator
from marl_rllib.envs.spaces.gymnasium_spaces import Space


class Rotating(Simulator):
    """It closes each before it builds the next, since a simulator may allow only one instance."""

    def __init__(self, makers: Sequence[Callable[[], Simulator]]) -> None:
        self._makers, self._index, self._seeds = makers, 0, random.Random()
        self._current = makers[0]()
        super().__init__(self._current.env)

    def reset(self, seed: int | None) -> Outcome:
        """A seed also picks the scenario, so that the episode repeats."""
        index = (self._index + 1 if seed is None else seed) % len(self._makers)
        if seed is not None:
            self._seeds.seed(seed)
        if index != self._index:
            self._current.close()
            self._current, self._index = self._makers[index](), index
            self.env = self._current.env
        return self._current.reset(self._seeds.randrange(2**31))

    def about(self) -> About:
        return self._current.about()

    def step(self, actions: dict[Any, Any]) -> Outcome:
        return self._current.step(actions)

    def state(self) -> Any:
        return self._current.state()

    def positions(self) -> Mapping[Any, Any]:
        return self._current.positions()

    def cpu_seconds(self) -> float:
        return self._current.cpu_seconds()

    def plays_on(self, actions: dict[Any, Any], steps: int) -> bool:
        return self._current.plays_on(actions, steps)

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self._current.spaces(agent)

    def close(self) -> None:
        self._current.close()
