"""The real `marl train` with MAPPO's defaults on mpe2, beside that environment stepped alone.

The command and its processes have one core, or all. Every two seconds they are paused while the
bare environment takes a turn on one, so both meet the same machine. A round lasts from one
evaluation to the next: it pays for that evaluation, Ray, Tune and the run's files, and is credited
with training steps only. Start-up, and all before the first evaluation, is left out.
"""

import math
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from typing import IO

import yaml
from common import MARL, Measure, rows, runs_folder
from racing import Running, contender, failure, paused, ratio, rounds, running, start, turn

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
def _training(run: Path, one_core: bool) -> Iterator[Training]:
    command = [*MARL, "train", "--algo", "mappo", "--env", "mpe2.simple_spread_v4", "--out", run]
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


def mpe2(one_core: bool) -> Iterator[Measure]:
    run = runs_folder() / "run"
    with _training(run, one_core) as training, ExitStack() as stack:
        training.until_evaluated(math.inf)
        with training.paused():
            copies = yaml.safe_load((run / "config.yaml").read_text())["resources"]["envs"]
            bare = stack.enter_context(running(contender("environment", 3, copies)))
            bare.answer()
        ours, alone = zip(*(_round(training, bare) for _ in range(rounds(5))), strict=True)
    cores, least = ("one core", 0.9) if one_core else ("all cores", 1.6)
    name = f"MAPPO's defaults on mpe2 through `marl train` on {cores}, over stepping it alone"
    yield ratio(name, list(ours), list(alone), least, f", in {copies} copies")
