"""How busy `marl train` keeps slow simulators. Evaluations are included, and start-up is not."""

import os
import statistics
import subprocess
from collections.abc import Iterator

import peers
from common import Measure, rows, runs_folder, train
from contenders import waiting
from racing import CONTENDERS, Command, contender, rounds

COPIES, RUNNERS = 16, 4


def _rate(*arguments: object) -> float:
    """Training steps a second, from the end of the first iteration to that of the last."""
    first, *_, last = rows(train(runs_folder() / "run", *arguments))
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def _peer_rate(command: Command) -> float:
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    return float(subprocess.check_output(list(map(str, command)), env=variables))


def _over(name: str, rates: list[float], other: float, least: float | None) -> Measure:
    detail = f"{statistics.median(rates):,.0f} against {other:,.0f} steps/s"
    return Measure(name, [rate / other for rate in rates], "×", detail, least=least)


def uneven() -> Iterator[Measure]:
    line = ["--env", f"{CONTENDERS}/waiting.py:UnevenSteps", "--steps", "100k"]
    line += ["--set", f"resources.envs={COPIES}"]
    ours = {}
    for name in ("mappo", "qmix"):
        ours[name] = [_rate("--algo", name, "--seed", seed, *line) for seed in range(rounds(3))]
        limit = COPIES * waiting.UNEVEN_RATE
        yield _over(f"{name.upper()} on uneven steps, over the limit", ours[name], limit, 0.75)
    commands = {
        "Stable-Baselines3 with SuperSuit": peers.with_sb3("peer_waiting", "sb3"),
        "RLlib's PPO": contender("peer_waiting", "rllib"),
    }
    for name, command in commands.items():
        yield _over(f"MAPPO on uneven steps, over {name}", ours["mappo"], _peer_rate(command), 3)


def slow_runner() -> Iterator[Measure]:
    line = ["--env", f"{CONTENDERS}/waiting.py:SlowOnOneRunner", "--steps", "20k"]
    line += ["--set", f"resources.env_runners={RUNNERS}", "--set", f"resources.envs={RUNNERS}"]
    line += ["--set", "evaluation.episodes=0"]
    summed = (RUNNERS - 1 + 1 / waiting.TIMES_SLOWER) / waiting.STEADY_STEP
    for name in ("mappo", "qmix"):
        rates = [_rate("--algo", name, "--seed", seed, *line) for seed in range(rounds(3))]
        yield _over(f"{name.upper()} with one slow runner, over their sum", rates, summed, 0.85)
