"""Keeping remote runners busy, and going on without one that is slow or lost."""

import statistics
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray

from marl_rllib.envs.faults import warn_once
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.store import Weights
from marl_rllib.rllib.delivery import Round, Summary, sample
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.rllib.workers import Workers

# A runner is late if its last few collections each took so many times the usual runner's, and it
# has held the others up for some seconds. It is lost if nothing comes for much longer, or for a
# little longer after a slow collection.
REMEMBERED, TIMES_TO_BE_LATE, SECONDS_TO_BE_LATE = 3, 1.5, 1.0
TIMES_TO_BE_LOST, SECONDS_TO_BE_LOST, TIMES_TO_BE_SLOW_AGAIN = 5, 5.0, 2


@dataclass(eq=False)
class _Runner:
    index: int
    calls: deque[list[Any]] = field(default_factory=deque)  # references: a Summary, then rows
    seconds: deque[float] = field(default_factory=partial(deque, maxlen=REMEMBERED))
    seconds_behind: float = 0.0
    is_late: bool = False


class Rounds:
    """While all runners are on time, their rows come in a fixed order, and so a run repeats."""

    def __init__(self, plan: Plan, samplers: Workers[JointEnvRunner], learners: int) -> None:
        self._samplers, self._learners = samplers, learners
        self._runners = [_Runner(index) for index in range(len(samplers))]
        # A paced runner's copies go on between calls. Any other needs its next call to be waiting.
        self._calls_ahead = plan.overlap and not plan.paced
        has_rows_for_all = plan.copies // len(samplers) * plan.rows_per_collection >= learners
        self._may_go_on = plan.overlap and has_rows_for_all and len(samplers) > 1

    def next(self, weights: Weights, env_steps: int, last: bool) -> Round:
        """With overlap, `weights` play the round after this one, unless this is the `last`."""
        if not self._samplers.are_remote:
            summary, *rows = self._samplers.first(
                partial(sample, weights, env_steps, last, self._learners)
            )
            return Round.of([summary], [rows])
        call = partial(sample, ray.put(weights), env_steps, last, self._learners)
        for runner in self._runners:
            wanted = 2 if self._calls_ahead and not (last or runner.is_late) else 1
            while len(runner.calls) < wanted:
                runner.calls.append(
                    self._samplers.start_with_parts(runner.index, call, self._learners)
                )
        arrived = self._wait()
        for runner, summary in arrived.items():
            runner.seconds.append(summary.seconds)
        for runner in arrived if self._may_go_on else ():
            self._judge(runner)
        ready = [runner for runner in self._runners if runner in arrived]
        return Round.of([arrived[it] for it in ready], [it.calls.popleft()[1:] for it in ready])

    def _wait(self) -> dict[_Runner, Summary]:
        """For all that are on time, in the order that they end, so that an error comes at once."""
        arrived: dict[_Runner, Summary] = {}
        waiting = {runner.calls[0][0]: runner for runner in self._runners}
        deadline = None
        while not arrived or not all(runner.is_late for runner in waiting.values()):
            seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
            ready, _ = ray.wait(list(waiting), timeout=seconds)
            for each in ready:
                arrived[waiting.pop(each)] = ray.get(each)
            for runner in () if ready else waiting.values():
                self._go_on_without(runner)
            if sooner := self._deadline(list(waiting.values())):
                deadline = min(sooner, deadline or sooner)
        for each in (
            ray.wait(list(waiting), num_returns=len(waiting), timeout=0)[0] if waiting else ()
        ):
            arrived[waiting[each]] = ray.get(each)
        return arrived

    def _deadline(self, waiting: list[_Runner]) -> float | None:
        """Counted from when half have arrived."""
        known = [runner.seconds[-1] for runner in self._runners if runner.seconds]
        if not (self._may_go_on and known and 2 * len(waiting) <= len(self._runners)):
            return None
        usual = statistics.median(known)
        if all(it.seconds and it.seconds[-1] > TIMES_TO_BE_LATE * usual for it in waiting):
            return time.monotonic() + max(TIMES_TO_BE_SLOW_AGAIN * usual, SECONDS_TO_BE_LATE)
        return time.monotonic() + max(TIMES_TO_BE_LOST * usual, SECONDS_TO_BE_LOST)

    def _judge(self, runner: _Runner) -> None:
        others = [
            statistics.fmean(it.seconds) for it in self._runners if it is not runner and it.seconds
        ]
        usual = statistics.median(others or runner.seconds)
        if len(runner.seconds) > 1 and min(runner.seconds) > TIMES_TO_BE_LATE * usual:
            runner.seconds_behind += runner.seconds[-1] - usual
            if runner.seconds_behind > SECONDS_TO_BE_LATE:
                self._go_on_without(runner)
        else:
            runner.seconds_behind, runner.is_late = 0.0, False

    def _go_on_without(self, runner: _Runner) -> None:
        runner.is_late = True
        warn_once(
            "A runner is much slower than the others, or was lost, so they go on without waiting "
            "for it. The run will not repeat exactly. resources.overlap: false makes them wait."
        )
