"""Return per agent on the real mpe2 simple_spread, with each algorithm's defaults.

Usage: python benchmarks/spread.py [CASE...]
"""

import statistics
import sys

from common import Table, ask, runs_folder, train

TWIN, REAL = "batched/simple_spread", "mpe2.simple_spread_v4"
EPISODES = 300
# case: (algorithm, trained on, steps, seeds, the mean that it must reach)
CASES = {
    "qmix": ("qmix", TWIN, "5M", "0,1,2", -11),
    "qmix-real": ("qmix", REAL, "500k", "0", -20),
    "mappo": ("mappo", TWIN, "4M", "0,1,2", -10),
    "ippo": ("ippo", TWIN, "5M", "0,1,2", -12),
    "maa2c": ("maa2c", TWIN, "5M", "0,1,2", -12),
    "ia2c": ("ia2c", TWIN, "5M", "0,1,2", -12),
    "coma": ("coma", TWIN, "5M", "0,1,2", -12),
    "maddpg": ("maddpg", TWIN, "3M", "0,1,2", -10),
    "matd3": ("matd3", TWIN, "3M", "0,1,2", -10),
}


def main() -> None:
    folder = runs_folder()
    table = Table("Algorithm", "Trained on", "Steps", "By seed", "Mean", "Target")
    for case in sys.argv[1:] or CASES:
        algorithm, env, steps, seeds, target = CASES[case]
        run = train(
            folder / case, "--algo", algorithm, "--env", env, "--steps", steps, "--seed", seeds
        )
        scoring = ("--env", REAL, "--episodes", EPISODES, "--checkpoint", "last")
        scores = [
            ask("evaluate", run, *scoring, "--trial", seed, "--seed", seed)["return"]["mean"]
            for seed in seeds.split(",")
        ]
        mean, listed = statistics.mean(scores), ", ".join(f"{score:.1f}" for score in scores)
        table.add(algorithm, env, steps, listed, f"{mean:.1f}", target, met=mean >= target)
    table.exit()


if __name__ == "__main__":
    main()
