"""The rows of the score tables in docs/results.md: what is trained, and how it is scored."""

import json
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarl_scores import best_of
from common import EXPERIMENTS, RESULTS, clock, number, step_count

from marl_rllib.algorithms.registry import ALGORITHMS

SEEDS = (5, 6, 7)  # settings are tuned on others


@dataclass(frozen=True)
class Row:
    table: str
    task: str
    method: str
    line: str  # what follows `marl train`, with a file named as in experiments/
    scoring: str  # the options of `marl report`
    target: float | None = None
    seeds: tuple[int, ...] = SEEDS
    metric: str = "return"
    scale: int = 1  # from a return per agent to the team's, or from a share to a percentage
    published: str = ""
    published_as: str = "Published"  # the heading of that column
    most_seconds: float = math.inf  # a part of the target
    for_each_seed: bool = False  # the target holds for the worst seed, and not for the mean

    @property
    def name(self) -> str:
        return f"{self.task}/{self.method}"

    def file(self, seed: int) -> Path:
        return RESULTS / self.task / f"{self.method}-{seed}.result.json"

    def results(self) -> list[dict[str, Any]]:
        return [json.loads(it.read_text()) for it in map(self.file, self.seeds) if it.exists()]

    def scores(self) -> list[float]:
        return [self.scale * statistics.fmean(it["episodes"][self.metric]) for it in self.results()]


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
    yield Row("lbf-real", "lbf", "mappo", "gymnasium/lbf.yaml", "--episodes 300", 0.45)
    yield Row("ising", "ising", "mfq", "games/ising.yaml", "--episodes 20 --sample")


def _tuned_for(suite: str) -> list[str]:
    return [name for name in ALGORITHMS if (EXPERIMENTS / f"tuned/{suite}_{name}.yaml").exists()]


def _smax() -> Iterator[Row]:
    for name, target, steps, published in (
        ("2s3z", 98, "1M", "100 and 95"),
        ("3s5z", 98, "1M", "70 and 97"),
        ("3s_vs_5z", 98, "1500k", "0 and 93"),
        ("6h_vs_8z", 98, "500k", "20 and 100"),
        ("smacv2_5_units", 85, "", ""),
        ("3s5z_vs_3s6z", 80, "2M", "35 and 76"),
        ("5m_vs_6m", 50, "", "5 and 9"),
    ):
        more = {"metric": "info/won", "scale": 100, "published": published}
        for method in _tuned_for("smax"):
            line = f"tuned/smax_{method}.yaml --env smax/{name}" + f" --steps {steps}" * bool(steps)
            yield Row("smax", f"smax-{name}", method, line, "--episodes 1000", target, **more)


def _grids() -> Iterator[Row]:
    """Policy gradients are scored with sampled actions, as in Papoudakis et al. (2021)."""
    lbf, rware = (
        "--episodes 500 --env gym:lbforaging:Foraging",
        "--episodes 50 --env gym:rware:rware",
    )
    for task, scoring, agents, target, published in (
        ("lbf-2s-8x8-2p-2f-coop", f"{lbf}-2s-8x8-2p-2f-coop-v3", 2, 0.98, "0.85 and 1.00"),
        ("lbf-10x10-3p-3f", f"{lbf}-10x10-3p-3f-v3", 3, 0.95, "0.99 and 0.84"),
        ("lbf-15x15-4p-5f", "--episodes 500", 4, 0.75, "0.70 and 0.25"),
        ("rware-tiny-2ag", f"{rware}-tiny-2ag-v2", 2, 18, "17"),
        ("rware-tiny-4ag", f"{rware}-tiny-4ag-v2", 4, 43, "42"),
    ):
        suite = task.partition("-")[0]
        rules = " --set env.kwargs.paper_rules=true" * ("--env" not in scoring)
        for name in _tuned_for(suite):
            line = f"tuned/{suite}_{name}.yaml --env batched/{task}{rules}"
            options = scoring + " --sample" * (name != "qmix")
            yield Row(suite, task, name, line, options, target, scale=agents, published=published)


def _robots() -> Iterator[Row]:
    for name in _tuned_for("mamujoco"):
        line, task = (
            f"tuned/mamujoco_{name}.yaml --env mamujoco/HalfCheetah-2x3",
            "mamujoco-HalfCheetah-2x3",
        )
        yield Row("mamujoco", task, name, line, "--episodes 20", 4000, published="1,700 and 6,800")


def _vmas() -> Iterator[Row]:
    """On BenchMARL's versions of the tasks. The target is its best return, in half its time."""
    for name, kwargs in (("navigation", "n_agents=3 shared_rew=false"), ("balance", "n_agents=4")):
        sets = "".join(f" --set env.kwargs.{each}" for each in kwargs.split())
        row = Row(
            "vmas",
            f"vmas-{name}",
            "mappo",
            f"tuned/vmas_mappo.yaml --env vmas/{name}{sets}",
            "--episodes 2000",
        )
        if best := best_of(name):
            steps, seconds, score = best
            text = f"{number(score)} after {step_count(steps)}, in {clock(seconds)}"
            row = replace(row, target=score, most_seconds=seconds / 2, published=text)
        yield replace(row, published_as="BenchMARL")


def _by_default(task: str, method: str, line: str, scoring: str, target: float | None) -> Row:
    return Row("defaults", f"defaults-{task}", method, f"--algo {method} {line}", scoring, target)


def _defaults(tuned: list[Row]) -> Iterator[Row]:
    """With --algo, --env and --steps alone. On a suite, the target is 90% of the tuned score."""
    spread = "--env batched/simple_spread --steps 200k"
    for name, target in {"qmix": -9, "maddpg": -9, "mappo": -13, "coma": -13}.items():
        yield replace(
            _by_default("spread", name, spread, _on_mpe2("spread"), target), most_seconds=300
        )
    foraging = "--env batched/lbf-10x10-3p-3f --set env.kwargs.paper_rules=true --steps 2M"
    row = _by_default("lbf-10x10-3p-3f-paper", "qmix", foraging, "--episodes 500", 0.85)
    yield replace(row, scale=3)
    robot = "--env mamujoco/HalfCheetah-2x3 --steps 400k"
    yield _by_default("mamujoco-HalfCheetah-2x3", "maddpg", robot, "--episodes 20", 5_000)
    traffic = "--env sumo/cologne3 --set env.kwargs.num_seconds=1000 --steps 10k"
    yield _by_default("sumo-cologne3", "auto", traffic, "--episodes 60", -0.13)
    for row in tuned:
        steps = step_count(row.results()[0]["env_steps"])
        line = f"{row.line.partition(' ')[2].partition(' --steps')[0]} --steps {steps}"
        made = _by_default(
            row.task, row.method, line, row.scoring, 0.9 * statistics.fmean(row.scores())
        )
        if row.name in ("smax-2s3z/qmix", "smax-3s_vs_5z/qmix"):  # which once collapsed
            made = replace(made, target=90, seeds=tuple(range(5, 15)), for_each_seed=True)
        yield replace(made, metric=row.metric, scale=row.scale)
    for row in (row for row in _spread() if row.table == "spread"):
        line, least = "--env batched/simple_spread --steps 5M", statistics.fmean(row.scores()) - 0.3
        yield _by_default("spread-5M", row.method, line, row.scoring, least)


_TUNED = [*_smax(), *_grids(), *_robots(), *_vmas()]
ROWS = [*_spread(), *_others(), *_TUNED, *_defaults(_TUNED)]
