"""Catches per episode on the real mpe2 simple_tag, with each side trained or random."""

from common import EXPERIMENTS, Table, ask, runs_folder, train

REWARD_PER_CATCH = 10
EPISODES = 500


def main() -> None:
    run = train(runs_folder() / "tag", EXPERIMENTS / "mpe/tag.yaml")

    def catches(*match: str) -> float:
        scores = ask("evaluate", run, "--env", "mpe2.simple_tag_v4", "--episodes", EPISODES, *match)
        return scores["teams"]["predators"]["return"]["mean"] / REWARD_PER_CATCH

    trained = catches()
    by_random = catches("--team", "prey", "--against", "random")
    of_random = catches("--team", "predators", "--against", "random")
    table = Table("Predators", "Prey", "Catches", "Trained over this", "Target")
    table.add("trained", "trained", f"{trained:.3f}", "", "", met=None)
    ratio = trained / by_random if by_random else float("inf")
    table.add("random", "trained", f"{by_random:.3f}", f"{ratio:.1f}", "5 or more", met=ratio >= 5)
    ratio = trained / of_random
    table.add(
        "trained", "random", f"{of_random:.3f}", f"{ratio:.2f}", "0.5 or less", met=ratio <= 0.5
    )
    table.exit()


if __name__ == "__main__":
    main()
