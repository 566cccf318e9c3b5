"""The true reward per step on Gaussian squeeze, as a share of the optimum.

Usage: python benchmarks/gaussian_squeeze.py [ALGORITHM...]
"""

import math
import statistics
import sys

from common import EXPERIMENTS, Table, ask, runs_folder, train

ALGORITHMS = ("mfq", "mfac", "iql", "ia2c")
SEEDS = (0, 1, 2)
OPTIMUM = max(x * math.exp(-(((x - 400) / 200) ** 2)) for x in range(901))
PLAY = ("--sample", "--checkpoint", "last", "--episodes", 100, "--against", "random")


def main() -> None:
    folder = runs_folder()
    table = Table("Agents", "Algorithm", "By seed", "Mean", f"Of the optimum, {OPTIMUM:.1f}")
    for agents in (100, 500, 1_000):
        given = ["--set", f"env.kwargs={{N: {agents}, log_reward: {agents > 100}}}"]
        given += ["--seed", ",".join(map(str, SEEDS))]
        payoffs = {}
        for name in sys.argv[1:] or ALGORITHMS:
            run = train(
                folder / f"{name}-{agents}", EXPERIMENTS / f"games/squeeze_{name}.yaml", *given
            )
            scores = [ask("evaluate", run, *PLAY, "--trial", s, "--seed", s) for s in SEEDS]
            payoffs[name] = [each["info"]["payoff"]["mean"] for each in scores]
        payoffs["random"] = [each["against"]["info"]["payoff"]["mean"] for each in scores]
        shares = {name: statistics.mean(each) / OPTIMUM for name, each in payoffs.items()}
        for name, share in shares.items():
            by_seed = ", ".join(f"{each:.1f}" for each in payoffs[name])
            target = {"mfq": 0.95, "mfac": 0.99 * (agents == 100)}.get(name)
            met = share >= target if target else None
            table.add(agents, name, by_seed, f"{share * OPTIMUM:.1f}", f"{share:.1%}", met=met)
    table.exit()


if __name__ == "__main__":
    main()
