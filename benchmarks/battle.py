"""MF-Q, IQL and MF-AC, each trained by self-play on battle, against each other and random teams.

Usage: python benchmarks/battle.py [SEED]
"""

import sys

from common import EXPERIMENTS, Table, ask, runs_folder, train

FILES = {"mfq": "battle", "iql": "battle_iql", "mfac": "battle_mfac"}
GAMES = 100


def main() -> None:
    folder, seed = runs_folder(), (sys.argv[1:] or [0])[0]
    runs = {
        name: train(folder / name, EXPERIMENTS / f"magent2/{file}.yaml", "--seed", seed)
        for name, file in FILES.items()
    }
    table = Table("Team", "Minutes", "Against", "Won", "Lost", "Survivors", "Target")
    for name, run in runs.items():
        minutes = ask("status", run)[0]["seconds"] / 60
        later = list(runs)[list(runs).index(name) + 1 :]
        for opponent in ("random", *later):
            play = ["--checkpoint", "last", "--against", runs.get(opponent, opponent)]
            sides = [  # half the games on each side of the map
                list(
                    ask("evaluate", run, *play, "--team", team, "--episodes", GAMES // 2)[
                        "teams"
                    ].values()
                )
                for team in ("red", "blue")
            ]
            won, lost, ours, theirs = (
                sum(side[index][key] for side in sides) / 2
                for key in ("win_rate", "survivors")
                for index in (0, 1)
            )
            judged = (name, opponent) == ("mfq", "random")
            table.add(
                name,
                f"{minutes:.1f}",
                opponent,
                f"{won:.0%}",
                f"{lost:.0%}",
                f"{ours:.1f} to {theirs:.1f}",
                "95%, within 30 minutes" * judged,
                met=won >= 0.95 and minutes < 30 if judged else None,
            )
    table.exit()


if __name__ == "__main__":
    main()
