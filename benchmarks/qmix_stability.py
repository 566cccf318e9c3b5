"""Whether QMIX's values on spread stay possible, with the paper's mixer and a rate that stays high.

Usage: python benchmarks/qmix_stability.py
Runs are kept in runs/stability, so it can be stopped and started again.
"""

import statistics
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

from common import Table, ask, finished, rows

SEEDS = range(5)
LINE = (
    "mpe/spread_qmix.yaml --steps 1200k --set algorithm.mixer=paper"
    " --set algorithm.lr_final_fraction=0.8"
)


def main() -> None:
    table = Table(
        "γ", "`bound_targets`", "Diverged", "Failed", "Highest mean Q_tot", "Last return", "Target"
    )
    for bounded in (True, False):
        for gamma in (0.95, 0.99):
            given = f"--set algorithm.gamma={gamma} --set algorithm.bound_targets={bounded}"
            runs = [Path(f"runs/stability/{gamma}-{bounded}-{seed}") for seed in SEEDS]
            for seed, run in zip(SEEDS, runs, strict=True):
                with suppress(CalledProcessError):  # values that overflow end a run
                    finished(run, f"{LINE} {given} --seed {seed}")
            ended = [run for run in runs if ask("status", run)[0]["state"] == "done"]
            values = ([row.get("loss/team/q/value") for row in rows(run)] for run in runs)
            highest = [max(filter(None, each)) for each in values]
            diverged = sum(each > 0 for each in highest)  # no reward is positive
            scores = (
                ask("evaluate", run, "--checkpoint", "last", "--episodes", 500) for run in ended
            )
            returns = [each["return"]["mean"] for each in scores]
            table.add(
                gamma,
                str(bounded).lower(),
                f"{diverged} of {len(runs)}",
                len(runs) - len(ended),
                f"{max(highest):.3g}",
                f"{statistics.mean(returns):.1f} ({min(returns):.1f} to {max(returns):.1f})"
                if returns
                else "",
                "none diverges" * bounded,
                met=not diverged and ended == runs if bounded else None,
            )
    table.exit()


if __name__ == "__main__":
    main()
