"""What attention, communication and a curriculum give, with seeds 0, 1 and 2.

Usage: python benchmarks/transfer.py [spread] [whisper] [smax]
Runs are kept in runs/transfer, so it can be stopped and started again.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from common import Measure, Table, ask, finished

SEEDS = (0, 1, 2)
RUNS = {
    "three": "mpe/spread_attention.yaml",
    "six": "mpe/spread_attention_6.yaml",
    "attention": "games/whisper.yaml",
    "graph": "games/whisper.yaml --set algorithm.communication=graph",
    "none": "games/whisper.yaml --set algorithm.communication=none",
    "small": "jaxmarl/smax_attention.yaml --env smax/3m",
    "scratch": "jaxmarl/smax_attention.yaml",
    "curriculum": "jaxmarl/smax_curriculum.yaml",
}
WHISPER_BEST, WHISPER_CHANCE = 5, 1.25


def trained(name: str, seed: int) -> Path:
    return finished(Path("runs/transfer") / f"{name}-{seed}", f"{RUNS[name]} --seed {seed}")


def scores(name: str, *options: object) -> list[Any]:
    return [
        ask("evaluate", trained(name, seed), "--checkpoint", "last", *options) for seed in SEEDS
    ]


def returns(results: list[Any]) -> list[float]:
    return [each["return"]["mean"] for each in results]


def wins(results: list[Any]) -> list[float]:
    return [100 * each["info"]["won"]["mean"] for each in results]


def spread() -> Iterator[Measure]:
    def on_mpe2(name: str, agents: int, episodes: int, *more: str) -> list[Any]:
        env = ["--env", "mpe2.simple_spread_v4", "--set", f"env.kwargs.N={agents}"]
        return scores(name, *env, "--episodes", episodes, *more)

    yield Measure("Trained with 3, playing 3", returns(on_mpe2("three", 3, 2_000)), "", least=-7.5)
    played = {size: on_mpe2("three", size, 200, "--against", "random") for size in (6, 10)}
    chance = {size: returns([played[size][0]["against"]])[0] for size in played}
    for size, results in played.items():
        detail = f"random play earns {chance[size]:.1f}"
        yield Measure(f"Trained with 3, playing {size}", returns(results), "", detail)
    native = returns(on_mpe2("six", 6, 200))
    yield Measure("Trained with 6, playing 6", native, "")
    closed = [100 * (each - chance[6]) / (max(native) - chance[6]) for each in returns(played[6])]
    yield Measure("Gap closed, from random play to the best of those", closed, "%", least=70)


def whisper() -> Iterator[Measure]:
    chance = 100 * WHISPER_CHANCE / WHISPER_BEST
    for name in ("attention", "graph", "none"):
        shares = [100 * each / WHISPER_BEST for each in returns(scores(name, "--episodes", 1_000))]
        measure = partial(
            Measure, f"Share of the best return, `communication: {name}`", shares, "%"
        )
        yield measure(f"chance is {chance:g}%") if name == "none" else measure(least=95)


def smax() -> Iterator[Measure]:
    for name in ("3m", "8m", "5m_vs_6m"):
        played = scores("small", "--env", f"smax/{name}", "--episodes", 500)
        yield Measure(f"Wins on {name}, trained on 3m", wins(played), "%")
    yield Measure("Steps on 3m", [each["env_steps"] / 1_000 for each in played], "k")
    for name, title in (("scratch", "on 8m alone"), ("curriculum", "with the curriculum")):
        last = scores(name, "--episodes", 500)
        steps = [each["env_steps"] / 1_000 for each in last]
        yield Measure(f"Steps until an evaluation wins 75% on 8m, {title}", steps, "k")
        yield Measure("Its wins there", wins(last), "%")


def main() -> None:
    parts = {part.__name__: part for part in (spread, whisper, smax)}
    if strange := set(sys.argv[1:]) - set(parts):
        sys.exit(f"Nothing is called {', '.join(strange)}. Choose from: {', '.join(parts)}")
    table = Table("Measure", "Median", "Range", "Detail", "Target")
    for name in sys.argv[1:] or parts:
        for measure in parts[name]():
            table.add(*measure.cells(), met=measure.met)
    table.exit()


if __name__ == "__main__":
    main()
