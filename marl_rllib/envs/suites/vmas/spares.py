"""Starts of episodes, made many at a time by a second simulator that never steps."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from marl_rllib.envs.suites.vmas.simulator import VMASSimulator
from marl_rllib.envs.suites.vmas.tensors import holder_of, tensors_in
from marl_rllib.seeds import derive


class Spares:
    """VMAS resets one copy at a time, in a millisecond or more. Copying rows takes far less."""

    def __init__(self, build: Callable[[int], VMASSimulator], copies: int) -> None:
        # Another size than the simulator's, which tells per-copy tensors from constants.
        self._size = copies + 256
        self._build, self._copies = build, copies
        self.seed(0)

    @cached_property
    def simulator(self) -> VMASSimulator:
        """Never built if all copies always end together."""
        return self._build(self._size)

    def seed(self, seed: int, used: int = 0) -> None:
        self.origin, self.used, self._batch = seed, used, -1

    def start(self, simulator: VMASSimulator, index: Tensor, obs: Tensor) -> Tensor:
        """Starts episodes in the copies `index`, and returns `obs` [E, N, O] with theirs."""
        batch, first = divmod(self.used, self._size)
        if first + len(index) > self._size:
            batch, first = batch + 1, 0
        if batch != self._batch:
            self._draw(batch)
        self.used = batch * self._size + first + len(index)
        rows, env = slice(first, first + len(index)), simulator.env
        with torch.inference_mode():
            for path, fresh in self._tensors.items():
                holder = holder_of(env, path)
                if (old := holder[path[-1]]).shape[0] == self._copies:
                    holder[path[-1]] = old.index_copy(0, index, fresh[rows].to(old.dtype))
        return obs.index_copy(0, index, self._obs[rows])

    def _draw(self, batch: int) -> None:
        spare, self._batch = self.simulator, batch
        spare.seed(derive(self.origin, "spares", batch))
        with spare.running():
            observations = spare.env.reset()
        self._obs = spare.stacked(observations)
        found = tensors_in(spare.env).items()
        self._tensors = {path: each for path, each in found if each.shape[:1] == (self._size,)}
