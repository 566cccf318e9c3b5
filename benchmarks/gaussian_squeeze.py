"""The true reward per step on Gaussian squeeze, as a share of the optimum."""

import math
import statistics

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
        for name in ALGORITHMS:
            run = train(
                folder / f"{name}-{agents}", EXPERIMENTS / f"games/squeeze_{name}.yaml", *given
            )
            scores = [ask("evaluate", run, *PLAY, "--trial", s, "--seed", s) for s in SEEDS]
            payoffs[name] = [each["info"]["payoff"]["mean"] for each in scores]
        payoffs["random"] = [each["against"]["info"]["payoff"]["mean"] for each in scores]
        shares = {name: statistics.mean(each) / OPTIMUM for name, each in payoffs.items()}
        best = max(("mfq", "mfac"), key=shares.__getitem__)
        for name, share in shares.items():
            by_seed = ", ".join(f"{each:.1f}" for each in payoffs[name])
            met = share >= 0.99 if (agents, name) == (100, best) else None
            table.add(agents, name, by_seed, f"{share * OPTIMUM:.1f}", f"{share:.1%}", met=met)
    table.exit()


if __name__ == "__main__":
    main()
