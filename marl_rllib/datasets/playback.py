"""A dataset in the place of an environment, for the probe of a run that has none."""

import torch
from torch import Tensor

from marl_rllib.datasets.dataset import Dataset
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step


class Logged(BatchedEnv):
    """One copy that shows the first piece's episodes in turn, whatever it is told to do."""

    can_pause = True

    def __init__(self, dataset: Dataset) -> None:
        self.spec, self.copies, self.device = dataset.spec, 1, torch.device("cpu")
        self.no_state = "" if dataset.with_state else "the data has none"
        self._tape = dataset.tape(0)
        self._episode = self._frame = -1

    def seed(self, seed: int) -> None:
        """Nothing in it is drawn."""

    def reset(self, mask: Tensor | None = None) -> Observation:
        self._episode = (self._episode + 1) % len(self._tape.lengths)
        self._frame = int(self._tape.starts[self._episode])
        return self._observation()

    def step(self, action: Tensor) -> Step:
        reward, terminated, truncated = map(self._now, ("reward", "terminated", "truncated"))
        self._frame += 1
        return Step(
            observation=self._observation(),
            reward=reward,
            terminated=terminated,
            truncated=truncated,
        )

    def _now(self, name: str) -> Tensor:
        return torch.from_numpy(getattr(self._tape, name)[self._frame : self._frame + 1].copy())

    def _observation(self) -> Observation:
        shown = {name: self._now(name) for name in ("obs", "legal", "alive", "acting")}
        return Observation(
            **shown,
            state=shown["obs"].flatten(1) if self.no_state else self._now("state"),
            waiting=self._now("waiting") if self.spec.turn_based else None,
        )
