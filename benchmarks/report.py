"""How long `marl report` takes on a sweep of 50 trials. Name one, or a small one is trained."""

import os
import subprocess
import sys
import time
from pathlib import Path

from common import MARL, Table, runs_folder, train

MOST_SECONDS = 30
SWEEP = """\
env: batched/simple_spread
algorithm: mappo
steps: 16k
seed: [0, 1]
evaluation: {every: 3200, episodes: 32}
tune:
  space:
    algorithm.lr: {log_uniform: [1e-4, 3e-2]}
    algorithm.td_lambda: {uniform: [0, 1]}
    algorithm.hidden: {choice: [[32], [64, 64]]}
  samples: 25
"""


def cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    folder = runs_folder()
    (folder / "sweep.yaml").write_text(SWEEP)
    given = [Path(each) for each in sys.argv[1:]]
    sweep = given[0] if given else train(folder / "sweep", folder / "sweep.yaml", "--debug")
    command = [*MARL, "report", str(sweep), "--out", str(folder / "report")]
    table = Table("Report", "CPU, s", "Clock, s")
    for name in ("First", "Again, with its scores kept"):
        cpu, clock = cpu_seconds(), time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        cpu, clock = cpu_seconds() - cpu, time.perf_counter() - clock
        table.add(name, f"{cpu:.1f}", f"{clock:.1f}", met=clock < MOST_SECONDS)
    table.exit()


if __name__ == "__main__":
    main()
