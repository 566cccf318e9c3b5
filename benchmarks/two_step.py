"""The two-step game with ε held at 1: QMIX must earn 8 and fit Q_tot, and VDN must earn 7."""

import numpy as np
from common import EXPERIMENTS, Table, ask, runs_folder, train

from marl_rllib import joint_q_table

SEEDS = range(5)
# By stage: 1, 2A and 2B. The first is discounted by γ = 0.99.
TRUE_Q = np.array([[[6.93, 6.93], [7.92, 7.92]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])


def main() -> None:
    folder = runs_folder()
    table = Table("Algorithm", "Earns, by seed", "Largest Q_tot error, by seed")
    for algorithm, must_earn in (("qmix", 8), ("vdn", 7)):
        options = ("--algo", algorithm, "--seed", ",".join(map(str, SEEDS)))
        run = train(folder / algorithm, EXPERIMENTS / "games/two_step.yaml", *options)
        earned = [row["return"] for row in ask("status", run)]
        errors = []
        for seed in SEEDS:
            tables = [
                joint_q_table(run, {"agent_0": stage, "agent_1": stage}, stage, trial=seed)
                for stage in np.eye(3)
            ]
            errors.append(np.abs(tables - TRUE_Q).max())
        table.add(
            algorithm,
            ", ".join(f"{each:g}" for each in earned),
            ", ".join(f"{each:.2f}" for each in errors),
            met=set(earned) == {must_earn} and (algorithm == "vdn" or max(errors) <= 0.5),
        )
    table.exit()


if __name__ == "__main__":
    main()
