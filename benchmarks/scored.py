"""The rows of the score tables in docs/results.md: what is trained, and how it is scored."""

from collections.abc import Iterator
from dataclasses import dataclass

from marl_rllib.algorithms.registry import ALGORITHMS

SEEDS = (5, 6, 7)  # settings are tuned on others


@dataclass(frozen=True)
class Row:
    table: str
    task: str
    method: str
    line: str  # what follows `marl train experiments/`
    scoring: str  # the options of `marl report`
    target: float | None = None
    seeds: tuple[int, ...] = SEEDS

    @property
    def name(self) -> str:
        return f"{self.task}/{self.method}"


def _on_mpe2(task: str, episodes: int = 500) -> str:
    return f"--env mpe2.simple_{task}_v4 --episodes {episodes}"


def _spread() -> Iterator[Row]:
    targets = {"maddpg": -8.5, "matd3": -8.5, "qmix": -9.0, "mappo": -9.0, "iql": -12.0}
    targets |= dict.fromkeys(("coma", "vdn", "ippo", "maa2c", "ia2c"), -10.0)
    for name in ALGORITHMS:
        line = f"mpe/spread_{name}.yaml"
        yield Row("spread", "spread", name, line, _on_mpe2("spread"), targets.get(name))
    for name in ("coma", "qmix", "mappo"):
        line = f"mpe/spread_{name}_paper.yaml"
        yield Row("presets", "spread-presets", name, line, _on_mpe2("spread"))


def _others() -> Iterator[Row]:
    task, scoring = "speaker-listener", _on_mpe2("speaker_listener")
    for name in ("maddpg", "matd3", "iddpg"):
        yield Row(task, task, name, f"mpe/speaker_listener.yaml --algo {name}", scoring)
    line = "mpe/speaker_listener_discrete.yaml"
    yield Row(task, task, "maddpg-discrete", line, scoring, seeds=(*SEEDS, 8, 9))
    for name, file in (("maddpg", "tag"), ("mappo", "tag_mappo")):
        yield Row("tag", "tag", name, f"mpe/{file}.yaml", _on_mpe2("tag", 100))
    yield Row("lbf", "lbf", "mappo", "gymnasium/lbf.yaml", "--episodes 300", 0.45)
    yield Row("ising", "ising", "mfq", "games/ising.yaml", "--episodes 20 --sample")


ROWS = [*_spread(), *_others()]
