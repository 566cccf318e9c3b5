"""One process's way through its collections."""

import time
from functools import partial

import numpy as np

from marl_rllib.envs.python.frames import Frames, as_sent
from marl_rllib.envs.python.process import ProcessGroup
from marl_rllib.envs.python.worker import Driven
from marl_rllib.planning.plan import Plan
from marl_rllib.training.paced.course import Course, Decided, play_alone
from marl_rllib.training.paced.deciding import Decider
from marl_rllib.training.paced.recording import Recording


class Lane:
    """Asks its process for a reset, for one step, or to play alone for a while."""

    def __init__(self, group: ProcessGroup, plan: Plan, deciders: list[Decider], seed: int) -> None:
        """The `deciders` take turns, a collection each."""
        self.group, self._deciders, copies = group, deciders, len(group.indices)
        self._course = Course(
            room=plan.row_room,
            filled=[0] * copies,
            starting=list(range(copies)),
            memories=deciders[0].first_memories,
            random=np.random.default_rng(seed),
        )
        self.collection, self.is_busy = 0, False
        self.seconds = 0.0  # that its requests have taken in this collection
        self._rows_to_fill, self._rows_filled = plan.rows_per_collection, 0
        self._step: Decided | None = None  # that is under way, if it was decided here

    def reset(self) -> None:
        self.is_busy, self._asked_at = True, time.perf_counter()
        self.group.start_reset(self._course.starting)

    def play(self) -> None:
        self.is_busy, self._asked_at = True, time.perf_counter()
        decider = self._deciders[self.collection % 2]
        if decider.pickled:
            self.group.start_driving(partial(play_alone, decider.pickled, self._course))
        else:
            self._step = step = self._course.decide(self._frames, decider.decide)
            self.group.start_step(step.copies, as_sent(step.decision[0]))

    def take(self, reply: Frames | Driven, recording: Recording) -> None:
        """Records the reply to what was asked, and starts to reset the copies that have ended."""
        self.is_busy, rows, step = False, self.group.indices, self._step
        self.seconds += time.perf_counter() - self._asked_at
        if isinstance(reply, Driven):
            copies, decisions, self._course = reply.notes
            self.group.steps_taken += sum(map(len, copies))
            recording.add_steps(rows, copies, decisions, reply.frames)
        elif step:
            self._frames, self._step = reply, None
            self._course.note_step(step.copies, reply)
            recording.add_steps(rows, [step.copies], step.decision, reply)
        else:
            self._frames = reply
            recording.add_reset(rows, self._course.starting, reply)
            return
        if self._course.starting:
            self.reset()

    def finishes_collection(self) -> bool:
        """Moves on to the next row or collection, if this one is full."""
        if self.is_busy or not self._course.is_full:
            return False
        self._course.filled = [0] * len(self.group.indices)
        self._rows_filled += 1
        if self._rows_filled < self._rows_to_fill:
            return False
        self.collection, self._rows_filled = self.collection + 1, 0
        return True
