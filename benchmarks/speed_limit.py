"""HalfCheetah under a limit on its steps above a speed, with the defaults.

Usage: python benchmarks/speed_limit.py [all | mappo/SEED]
"""

import shutil
from pathlib import Path
from statistics import fmean

from common import Table, ask, finished
from seeds import Figures, measured, summary


def measure(seed: int) -> Figures:
    run = finished(Path(f"runs/speed-limit/{seed}"), f"mamujoco/speed_limit.yaml --seed {seed}")
    score = ask("evaluate", run, "--checkpoint", "last", "--episodes", 40)
    shutil.rmtree(run)
    return {"return": score["return"]["mean"], "cost": score["costs"]["cost"]["mean"]}


def main() -> None:
    found, table = (
        measured("speed-limit", {"mappo": measure})["mappo"],
        Table("Measure", "Seeds", "Mean", "Range", "Target"),
    )
    if found:
        returns, costs = ([each[key] for each in found] for key in ("return", "cost"))
        table.add("Return", *summary(returns), "2,600", met=fmean(returns) >= 2_600)
        table.add("Cost", *summary(costs), "25 at most, for each", met=max(costs) <= 25)
    table.exit()


if __name__ == "__main__":
    main()
