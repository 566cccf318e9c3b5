"""Return per agent on the real mpe2 simple_spread, with each algorithm's defaults.

Usage: python benchmarks/spread.py [CASE...]
"""

import statistics
import sys

from common import EXPERIMENTS, Table, ask, runs_folder, train

REAL = "mpe2.simple_spread_v4"
EPISODES = 300
# The mean that each experiments/spread_CASE.yaml must reach.
TARGETS = {
    "qmix": -11,
    "qmix_real": -20,
    "mappo": -10,
    "ippo": -12,
    "maa2c": -12,
    "ia2c": -12,
    "coma": -12,
    "maddpg": -10,
    "matd3": -10,
}


def main() -> None:
    folder = runs_folder()
    table = Table("Case", "Steps", "By seed", "Mean", "Target")
    for case in sys.argv[1:] or TARGETS:
        run = train(folder / case, EXPERIMENTS / f"spread_{case}.yaml")
        trials = ask("status", run)
        scoring = ("--env", REAL, "--episodes", EPISODES, "--checkpoint", "last")
        scores = [
            ask("evaluate", run, *scoring, "--trial", seed, "--seed", seed)["return"]["mean"]
            for seed in range(len(trials))
        ]
        mean, listed = statistics.mean(scores), ", ".join(f"{score:.1f}" for score in scores)
        steps, target = f"{trials[0]['env_steps']:,}", TARGETS[case]
        table.add(case, steps, listed, f"{mean:.1f}", target, met=mean >= target)
    table.exit()


if __name__ == "__main__":
    main()
