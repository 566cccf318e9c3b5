"""The steps of one process's copies. That process may take them by itself, and has no torch."""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from marl_rllib.compiling.numpy_forms import Array
from marl_rllib.compiling.numpy_program import Program
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.python.frames import Frames, as_sent
from marl_rllib.envs.python.worker import SECONDS_ALONE, Driven

SEEN = ("obs", "legal", "alive", "acting", "waiting")
MOST_BYTES = 2**18  # of frames, past which a process that plays alone reports them
# From the frames, the masks `starting` and `due`, and the memories, to a decision: the actions for
# the environment, each team's, and the memories afterwards.
Decide = Callable[[Frames, list[Array], np.random.Generator], list[Array]]


class Decided(NamedTuple):
    copies: list[int]  # that take the step
    decision: list[Array]


@dataclass
class Course:
    """The copies fill their rows by the Collector's rule: an episode's end takes a step's room.

    It has its own random stream, so nothing in it depends on when other processes are ready.
    """

    room: int
    filled: list[int]
    starting: list[int]  # the copies whose next step begins an episode, and so need a reset first
    memories: list[Array]
    random: np.random.Generator

    @property
    def is_full(self) -> bool:
        return min(self.filled) >= self.room

    def decide(self, frames: Frames, decide: Decide) -> Decided:
        """For the copies that have room for a step."""
        due = [each < self.room for each in self.filled]
        starting = [copy in self.starting for copy in range(len(due))]
        decision = decide(frames, [np.array(starting), np.array(due), *self.memories], self.random)
        self.memories, self.starting = decision[len(decision) - len(self.memories) :], []
        return Decided([copy for copy, has_room in enumerate(due) if has_room], decision)

    def note_step(self, copies: list[int], frames: Frames) -> None:
        ended = frames.ended.tolist()
        for copy in copies:
            self.filled[copy] += 1 + ended[copy]
        self.starting = [copy for copy in copies if ended[copy]]


class PlayedAlone(NamedTuple):
    """Some steps, with their decisions end to end, and the course after them."""

    copies: list[list[int]]  # that took each step
    decisions: list[Array]
    course: Course


@dataclass(frozen=True)
class ByProgram:
    program: Program

    def __call__(
        self, frames: Frames, arrays: list[Array], random: np.random.Generator
    ) -> list[Array]:
        return self.program([*map(frames.table.__getitem__, SEEN), *arrays], random)


_unpickled = lru_cache(1)(pickle.loads)


def play_alone(pickled: bytes, course: Course, copies: Copies) -> Driven:
    """In the copies' process. It stops at an episode's end, so a crash loses only open ones."""
    decide, deadline = _unpickled(pickled), time.monotonic() + SECONDS_ALONE
    frames, played, steps = copies.frames(), list[Frames](), list[Decided]()
    most_steps = MOST_BYTES / frames.table.nbytes
    while True:
        steps.append(step := course.decide(frames, decide))
        played.append(frames := copies.step(step.copies, as_sent(step.decision[0])))
        course.note_step(step.copies, frames)
        is_long = len(steps) >= most_steps or time.monotonic() > deadline
        if course.starting or course.is_full or is_long:
            break
    decisions = list(map(np.concatenate, zip(*(it.decision for it in steps), strict=True)))
    return Driven(Frames.join(played), PlayedAlone([it.copies for it in steps], decisions, course))
