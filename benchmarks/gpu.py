"""Every CUDA test and the GPU benchmark, in under eight minutes, the most important first.

Usage: python benchmarks/gpu.py [COPIES] [--out FOLDER]
Each part is a process that writes its own file as it goes, and is ended when its time is up.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from common import EXPERIMENTS, Table

AIM = 1_000_000  # steps a second for MAPPO on spread, on an H100
WARM_UP, TIMED = 5, 10  # iterations
OPTIONS = ["", "cuda_graphs", "compile,cuda_graphs", "compile,cuda_graphs,bf16"]
# By name, a choice of tests. They do not overlap, and the last takes all that are left.
TESTS = {
    "graphs": "test_pretend or graphs_give",
    "resuming": "python_environment or with_graphs",
    "settings": "other_settings or traced_functions",
    "suites": "each_suite",
    "learning": "toy_task",
}
TESTS["rest"] = f"not ({' or '.join(TESTS.values())})"
SECONDS = {"tests": 200, "first": 60, "others": 200}


def rates(env: str, copies: int, options: str, gpus: int = 1) -> list[float]:
    from marl_rllib import MAPPOConfig

    config = MAPPOConfig().environment(env).env_runners(envs=copies, rollout_fragment_length=25)
    config.training(steps="10B", batch_steps=copies * 25).evaluation(episodes=0)
    config.training(memory="gru" if env.startswith("smax/") else "none")
    speedups = {"compile": False} | dict.fromkeys(filter(None, options.split(",")), True)
    trainer, found = (
        config.learners(num_gpus_per_learner=gpus).resources(**speedups).build_algo(),
        [],
    )
    for _ in range(WARM_UP + TIMED):  # an iteration ends by reading its metrics, so the GPU is done
        before, began = trainer.env_steps, time.perf_counter()
        found.append((trainer.train()["env_steps"] - before) / (time.perf_counter() - began))
    trainer.stop()
    return found[WARM_UP:]


def measure(copies: int, cases: list[str], gpus: int) -> None:
    table = Table("Environment", "Copies", "Options", "Median steps/s", "Range", "Aim")
    for env, options in (each.split("+") for each in cases):
        aimed, count = env.endswith("spread"), copies if env.endswith("spread") else copies // 8
        median = statistics.median(found := rates(env, count, options, gpus))
        shown = f"{median:,.0f}", f"{min(found):,.0f} to {max(found):,.0f}", f"{AIM:,}" * aimed
        met = median >= AIM if aimed and "compile" in options else None
        table.add(env, count, options or "none", *shown, met=met)
    table.exit()


def together(commands: dict[str, list[str]], seconds: float, out: Path) -> bool:
    """Whether all ended well. What each printed is in its file, and its last lines are shown."""
    deadline, started = time.monotonic() + seconds, {}
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    for name, command in commands.items():
        with (out / f"{name}.txt").open("w") as log:
            started[name] = subprocess.Popen(
                [sys.executable, *command],
                cwd=EXPERIMENTS.parent,
                env=variables,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
    for grace in (10, 0):
        for name, process in started.items():
            try:
                process.wait(max(deadline - grace - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                print(f"{name}: out of time")
                process.send_signal(signal.SIGINT)  # at which pytest prints its failures so far
    for name, process in started.items():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        lines = (out / f"{name}.txt").read_text().splitlines()
        print(
            f"{name}:",
            *[it for it in lines if it.startswith("|")] or lines[-1:],
            sep="\n",
            flush=True,
        )
    return not any(process.wait() for process in started.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("copies", type=int, nargs="?", default=8_192)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    parser.add_argument("--only", nargs="+", metavar="ENV+OPTIONS", help="time these, and no more")
    parser.add_argument("--gpus", type=int, default=1, help="0 tries this script without one")
    given = parser.parse_args()
    if given.only:
        measure(given.copies, given.only, given.gpus)

    from marl_rllib.devices import try_gpu

    if (gpu := try_gpu()).fault and given.gpus:
        sys.exit(gpu.fault)
    given.out.mkdir(parents=True, exist_ok=True)
    print(f"{gpu.name}. The results go to {given.out}", flush=True)
    pytest = ["-m", "pytest", "-v", "--tb=short", "-m", "cuda", "-p", "no:cacheprovider"]
    pytest += ["tests/gpu", *["tests/envs/test_jaxmarl.py"] * bool(find_spec("jaxmarl"))]
    timing = [str(Path(__file__).resolve()), str(given.copies), f"--gpus={given.gpus}", "--only"]
    cases = [f"batched/simple_spread+{each}" for each in OPTIONS]
    cases[3:3] = ["smax/2s3z+cuda_graphs"] * bool(find_spec("jaxmarl"))
    parts = {
        "tests": {name: [*pytest, "-k", chosen] for name, chosen in TESTS.items()},
        "first": {"speed": [*timing, *cases[:2]]},
        "others": {"speed-compiled": [*timing, *cases[2:]]},
    }
    ended_well = [together(parts[name], SECONDS[name], given.out) for name in parts]
    sys.exit(not all(ended_well))


if __name__ == "__main__":
    main()
