"""MAPPO's team return on level-based foraging, which is at most 1.

Usage: python benchmarks/lbf.py [SEED...]
"""

import statistics
import sys

from common import EXPERIMENTS, Table, ask, runs_folder, train

AGENTS, TARGET = 2, 0.9


def main() -> None:
    folder, scores = runs_folder(), []
    table = Table("Seed", "Minutes", "Team return", "Target")
    for seed in sys.argv[1:] or "012":
        run = train(folder / seed, EXPERIMENTS / "lbf.yaml", "--seed", seed)
        scored = ask("evaluate", run, "--checkpoint", "last", "--episodes", 500)
        scores.append(AGENTS * scored["return"]["mean"])
        minutes = ask("status", run)[0]["seconds"] / 60
        table.add(seed, f"{minutes:.0f}", f"{scores[-1]:.2f}", "", met=None)
    mean = statistics.mean(scores)
    table.add("mean", "", f"{mean:.2f}", TARGET, met=mean >= TARGET)
    table.exit()


if __name__ == "__main__":
    main()
