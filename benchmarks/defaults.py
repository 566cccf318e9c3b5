"""The real `marl train` with MAPPO's defaults, beside its environment stepped alone.

The command and its processes have one core, or all. Every two seconds they are paused while the
bare environment takes a turn on one, so both meet the same machine. A round lasts from one
evaluation to the next: it pays for that evaluation, Ray, Tune and the run's files, and is credited
with training steps only. Start-up, and all before the first evaluation, is left out.
"""

import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import mean
from typing import IO

import yaml
from common import MARL, Measure, rows, runs_folder
from racing import (
    Command,
    Running,
    contender,
    failure,
    paused,
    race,
    ratio,
    rounds,
    running,
    start,
    turn,
)

SECONDS_PER_TURN, SECONDS_PER_LOOK = 2, 0.02


class Training:
    def __init__(self, process: subprocess.Popen[str], run: Path, log: IO[str]) -> None:
        self._process, self._run, self._log = process, run, log
        self._size = self.evaluated_at = 0

    def until_evaluated(self, seconds: float) -> float:
        """Lets it run to the end of its next evaluation, or for `seconds`. Gives the time taken."""
        began, before = time.perf_counter(), self.evaluated_at
        while self.evaluated_at == before and time.perf_counter() - began < seconds:
            if self._process.poll() is not None:
                raise failure(self._process, self._log)
            time.sleep(SECONDS_PER_LOOK)
            size = sum(file.stat().st_size for file in self._run.glob("trials/*/metrics.jsonl"))
            if size != self._size:
                evaluated = (row for row in rows(self._run) if "evaluation/return/mean" in row)
                self.evaluated_at = max((row["env_steps"] for row in evaluated), default=0)
                self._size = size
        return time.perf_counter() - began

    def paused(self) -> AbstractContextManager[None]:
        return paused(self._process)


@contextmanager
def _training(env: str, run: Path, one_core: bool) -> Iterator[Training]:
    command = [*MARL, "train", "--algo", "mappo", "--env", env, "--out", run]
    with (
        tempfile.TemporaryFile("w+") as log,
        start(
            command, pinned=one_core, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield Training(process, run, log)
        finally:
            process.terminate()


def _round(training: Training, bare: Running) -> tuple[float, float]:
    first, seconds, alone = training.evaluated_at, 0.0, []
    while training.evaluated_at == first:
        seconds += training.until_evaluated(SECONDS_PER_TURN)
        with training.paused():
            alone.append(turn(bare))
    return (training.evaluated_at - first) / seconds, mean(alone)


def _beside(env: str, alone: Callable[[int], Command], one_core: bool, least: float) -> Measure:
    """`alone` gives the command that steps so many copies."""
    run = runs_folder() / "run"
    with _training(env, run, one_core) as training, ExitStack() as stack:
        training.until_evaluated(math.inf)
        with training.paused():
            copies = yaml.safe_load((run / "config.yaml").read_text())["resources"]["envs"]
            bare = stack.enter_context(running(alone(copies)))
            bare.answer()
        ours, theirs = zip(*(_round(training, bare) for _ in range(rounds(5))), strict=True)
    cores = "one core" if one_core else "all cores"
    name = f"MAPPO's defaults on {env} through `marl train` on {cores}, over stepping it alone"
    return ratio(name, list(ours), list(theirs), least, f", in {copies} copies")


def mpe2(one_core: bool) -> Iterator[Measure]:
    alone = partial(contender, "environment", 3)
    yield _beside("mpe2.simple_spread_v4", alone, one_core, 0.9 if one_core else 1.6)


def own() -> Iterator[Measure]:
    """The PettingZoo parallel environment in $SIMULATOR, such as a SUMO network, on two cores."""
    alone = contender("alone", env := os.environ["SIMULATOR"])
    yield _beside(env, lambda _: alone, one_core=False, least=1.7)
    two, one = race([alone, alone], [alone], usual_rounds=5, pinned=False)
    yield ratio("Two bare processes, over one", two, one)
