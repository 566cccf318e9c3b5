"""One process's way through its collections."""

import time

import numpy as np

from marl_rllib.envs.python.env import as_sent
from marl_rllib.envs.python.frames import Frames
from marl_rllib.envs.python.process import ProcessGroup
from marl_rllib.planning.plan import Plan


class Lane:
    """Its copies fill their rows by the Collector's rule: an episode's end takes a step's room."""

    def __init__(self, group: ProcessGroup, plan: Plan, seed: int) -> None:
        self.group, self.random = group, np.random.default_rng(seed)
        self.rows = slice(group.indices.start, group.indices.stop)  # among all copies
        self.collection = 0
        self.asked: list[int] = []  # the copies whose step or reset is under way
        self.seconds = 0.0  # that its requests have taken in this collection
        self._room, self._rows_to_fill = plan.row_room, plan.rows_per_collection
        self._filled, self._rows_filled = [0] * len(group.indices), 0
        self._stepping = False

    @property
    def due(self) -> list[int]:
        """The copies that have room for a step."""
        return [copy for copy, filled in enumerate(self._filled) if filled < self._room]

    def reset(self, copies: list[int]) -> None:
        self.asked, self._stepping, self._asked_at = copies, False, time.perf_counter()
        self.group.start_reset(copies)

    def step(self, copies: list[int], actions: np.ndarray) -> None:
        self.asked, self._stepping, self._asked_at = copies, True, time.perf_counter()
        self.group.start_step(copies, as_sent(actions[self.rows]))

    def take(self, frames: Frames) -> list[int]:
        """Takes the reply to what was asked, and starts to reset the copies that it gives."""
        asked, self.asked = self.asked, []
        self.seconds += time.perf_counter() - self._asked_at
        if not self._stepping:
            return []
        flags = frames.ended.tolist()
        for copy in asked:
            self._filled[copy] += 1 + flags[copy]
        if ended := [copy for copy in asked if flags[copy]]:
            self.reset(ended)
        return ended

    def finishes_collection(self) -> bool:
        """Moves on to the next row or collection, if this one is full."""
        if self.asked or min(self._filled) < self._room:
            return False
        self._filled, self._rows_filled = [0] * len(self._filled), self._rows_filled + 1
        if self._rows_filled < self._rows_to_fill:
            return False
        self.collection, self._rows_filled = self.collection + 1, 0
        return True
