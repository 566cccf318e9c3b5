"""Steps per second beside BenchMARL, stock RLlib and the bare environment.

Each contender is a process with one thread. They take turns, so that all meet the same machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from common import Measure

CONTENDERS = Path(__file__).with_name("contenders")
PEERS = Path("runs/peers").absolute()  # VMAS is under the GPL, and pins its own libraries
PEER_PACKAGES = ["benchmarl==1.5.2", "vmas==1.5.2"]
ROUNDS = 9
Command = list[object]


def peers_python() -> Path:
    if not (PEERS / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        torch = f"torch=={metadata.version('torch').partition('+')[0]}"
        pip = [PEERS / "bin/pip", "install", "--quiet"]
        subprocess.run([*pip, torch], check=True, stdout=sys.stderr)
        subprocess.run([*pip, torch, *PEER_PACKAGES], check=True, stdout=sys.stderr)
        (PEERS / "installed").touch()
    return PEERS / "bin/python"


def contender(script: str, *arguments: object, python: object = sys.executable) -> Command:
    return [python, CONTENDERS / f"{script}.py", *arguments]


def race(*sides: list[Command]) -> list[list[float]]:
    """Each side's rate in every round. The processes of one side run at once, and add up."""
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with ExitStack() as stack, tempfile.TemporaryFile("w+") as log:

        def start(command: Command) -> subprocess.Popen[str]:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            process = subprocess.Popen(list(map(str, command)), env=variables, text=True, **pipes)
            return stack.enter_context(process)

        def answer(process: subprocess.Popen[str]) -> float:
            if not (line := process.stdout.readline()):
                log.seek(0)
                raise RuntimeError(f"{process.args} failed:\n{log.read()[-3_000:]}")
            return float(line)

        def turn(side: list[subprocess.Popen[str]]) -> float:
            for process in side:
                print(file=process.stdin, flush=True)
            return sum(map(answer, side))

        started = [list(map(start, side)) for side in sides]
        for side in started:  # each answers once when it has warmed up
            list(map(answer, side))
        return list(map(list, zip(*(map(turn, started) for _ in range(ROUNDS)), strict=True)))


def ratio(name: str, ours: list[float], theirs: list[float], least: float | None) -> Measure:
    rates = " against ".join(f"{statistics.median(each):,.0f}" for each in (ours, theirs))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return Measure(name, ratios, "×", f"{rates} steps/s", least=least)


def tensor() -> Iterator[Measure]:
    for name in ("mappo", "qmix", "maddpg"):
        with tempfile.TemporaryDirectory() as folder:
            compiled, plain, peer = race(
                [contender("ours", "tensor", name)],
                [contender("ours", "tensor", name, "compile=false")],
                [contender("peer_benchmarl", name, folder, python=peers_python())],
            )
        yield ratio(f"{name.upper()} on tensor spread, over BenchMARL", compiled, peer, 3)
        yield ratio(f"{name.upper()} uncompiled, over BenchMARL", plain, peer, None)


def mpe2() -> Iterator[Measure]:
    ours, plain, alone, stock = race(
        [contender("ours", "mpe2", "mappo")],
        [contender("ours", "mpe2", "mappo", "compile=false", "copies=16")],
        [contender("environment", 3)],
        [contender("peer_rllib")],
    )
    yield ratio("MAPPO on mpe2, over stepping it alone", ours, alone, 0.85)
    yield ratio("The same in the default 16 copies, uncompiled", plain, alone, None)
    yield ratio("MAPPO on mpe2, over stock RLlib's PPO", ours, stock, 1.6)


def runners() -> Iterator[Measure]:
    from contenders.work import SLOW_AGENTS

    bare = contender("environment", SLOW_AGENTS)
    two, one, bare_two, bare_one = race(
        *([contender("ours", "slow", "mappo", "compile=false", f"runners={n}")] for n in (2, 1)),
        [bare, bare],
        [bare],
    )
    yield ratio("Two runners over one, on a slow environment", two, one, 1.7)
    yield ratio(
        "Two bare processes over one, which is the machine's limit", bare_two, bare_one, None
    )
