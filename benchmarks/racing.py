"""Contenders are processes with one thread, on one core. They take turns to meet one machine."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import psutil
from common import Measure
from contenders.work import RACING

CONTENDERS = Path(__file__).with_name("contenders")
Command = list[object]


def rounds(usual: int) -> int:
    return int(os.environ.get("ROUNDS", usual))


def contender(script: str, *arguments: object, python: object = sys.executable) -> Command:
    return [python, CONTENDERS / f"{script}.py", *arguments]


def start(
    command: Command,
    *,
    pinned: bool = True,
    variables: dict[str, str] | None = None,
    **streams: Any,
) -> subprocess.Popen[str]:
    """XLA heeds no limit on threads, so the process and all that it starts are held to a core."""
    pin = partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))}) if pinned else None
    threads = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    env = {**os.environ, **threads, RACING: "1", **(variables or {})}
    return subprocess.Popen(list(map(str, command)), env=env, text=True, preexec_fn=pin, **streams)


def failure(process: subprocess.Popen[str], log: IO[str]) -> RuntimeError:
    log.seek(0)
    return RuntimeError(f"{process.args} failed:\n{log.read()[-3_000:]}")


@contextmanager
def paused(process: subprocess.Popen[str]) -> Iterator[None]:
    """With all that it started. Even an idle Ray would take a twentieth of another's turn."""
    family = []
    try:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.resume()


class Running:
    """A process that prints a number when it has warmed up, and one for each line that it gets."""

    def __init__(self, process: subprocess.Popen[str], log: IO[str]) -> None:
        self._process, self._log = process, log
        self.waiting = ExitStack()

    def go(self) -> None:
        self.waiting.close()
        print(file=self._process.stdin, flush=True)

    def answer(self) -> float:
        if not (line := self._process.stdout.readline()):
            raise failure(self._process, self._log)
        self.waiting.enter_context(paused(self._process))
        return float(line)


@contextmanager
def running(command: Command, **options: Any) -> Iterator[Running]:
    """It ends when its input does."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile("w+") as log,
        start(command, **options, **pipes, stderr=log) as process,
    ):
        started = Running(process, log)
        with started.waiting:
            yield started


def turn(*side: Running) -> float:
    for each in side:
        each.go()
    return sum(each.answer() for each in side)


def race(*sides: list[Command], usual_rounds: int = 9, pinned: bool = True) -> list[list[float]]:
    """Each side's rate in every round. The processes of one side run at once, and add up."""
    with ExitStack() as stack:
        started = []
        for side in sides:
            started.append([stack.enter_context(running(each, pinned=pinned)) for each in side])
            for each in started[-1]:
                each.answer()
        rates = [[turn(*side) for side in started] for _ in range(rounds(usual_rounds))]
    return list(map(list, zip(*rates, strict=True)))


def ratio(
    name: str, ours: list[float], theirs: list[float], least: float | None = None, note: str = ""
) -> Measure:
    rates = " against ".join(f"{statistics.median(each):,.0f}" for each in (ours, theirs))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return Measure(name, ratios, "×", f"{rates} steps/s{note}", least=least)
