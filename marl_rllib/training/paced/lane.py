"""One process's way through its collections."""

import time

import numpy as np

from marl_rllib.compiling.numpy_forms import Array
from marl_rllib.envs.python.env import as_sent
from marl_rllib.envs.python.frames import Frames
from marl_rllib.envs.python.process import ProcessGroup
from marl_rllib.planning.plan import Plan
from marl_rllib.training.paced.deciding import Decider


class Lane:
    """Its copies fill their rows by the Collector's rule: an episode's end takes a step's room.

    It has its own random stream and memories, and the networks take its copies alone. So nothing
    that it does depends on when the other lanes are ready.
    """

    def __init__(self, group: ProcessGroup, plan: Plan, deciders: list[Decider], seed: int) -> None:
        """The `deciders` take turns, a collection each."""
        self.group, self._deciders, self._random = group, deciders, np.random.default_rng(seed)
        self.collection = 0
        self.asked: list[int] = []  # the copies whose step or reset is under way
        self.seconds = 0.0  # that its requests have taken in this collection
        self._room, self._rows_to_fill = plan.row_room, plan.rows_per_collection
        self._filled, self._rows_filled = [0] * len(group.indices), 0
        self._stepping = False
        self._memories = deciders[0].first_memories
        self._starting = np.zeros(len(group.indices), bool)  # reset since their last step

    def reset(self, copies: list[int]) -> None:
        self.asked, self._stepping, self._asked_at = copies, False, time.perf_counter()
        self.group.start_reset(copies)
        self._starting[copies] = True

    def step(self) -> list[Array]:
        """Starts a step in the copies that have room for one, and gives the decision."""
        decider, due = self._deciders[self.collection % 2], [it < self._room for it in self._filled]
        decision = decider.decide(
            self._frames, self._starting, np.array(due), self._memories, self._random
        )
        self.asked = [copy for copy, has_room in enumerate(due) if has_room]
        self._stepping, self._asked_at = True, time.perf_counter()
        self.group.start_step(self.asked, as_sent(decision[0]))
        self._memories, self._starting = decider.memories_in(decision), np.zeros(len(due), bool)
        return decision

    def take(self, frames: Frames) -> None:
        """Takes the reply to what was asked, and starts to reset the copies that have ended."""
        asked, self.asked, self._frames = self.asked, [], frames
        self.seconds += time.perf_counter() - self._asked_at
        if not self._stepping:
            return
        flags = frames.ended.tolist()
        for copy in asked:
            self._filled[copy] += 1 + flags[copy]
        if ended := [copy for copy in asked if flags[copy]]:
            self.reset(ended)

    def finishes_collection(self) -> bool:
        """Moves on to the next row or collection, if this one is full."""
        if self.asked or min(self._filled) < self._room:
            return False
        self._filled, self._rows_filled = [0] * len(self._filled), self._rows_filled + 1
        if self._rows_filled < self._rows_to_fill:
            return False
        self.collection, self._rows_filled = self.collection + 1, 0
        return True
