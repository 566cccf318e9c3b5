"""A sweep's trials and their values, and their ranking."""

import itertools
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import read_stored, with_changes
from marl_rllib.experiment.schema import Experiment
from marl_rllib.files import write_atomically, write_json
from marl_rllib.redaction import without_secrets
from marl_rllib.runs.cut_scores import Score, standing
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import CONFIG, FORMAT, RANKING
from marl_rllib.runs.trial import Trial, trial_name
from marl_rllib.tracking.progress import describe

Params = dict[str, Any]
MOST_BUILT = 16
BEST = "best.yaml"
# Beside the fractions and rates, these leave the networks' shapes and replay's as they are.
_CHANGEABLE = ("epochs", "minibatches", "batch_steps", "target_period", "actor_period")


def trial_names(experiment: Experiment) -> list[str]:
    settings = range(experiment.tune.settings) if experiment.tune.space else [None]
    return [trial_name(seed, setting) for setting in settings for seed in experiment.seed]


def at_once(experiment: Experiment) -> int:
    """The trials that are asked to run together, however few the cores."""
    return min(experiment.tune.concurrency or 1, experiment.tune.settings * len(experiment.seed))


def drawn(experiment: Experiment) -> list[Params]:
    """Each setting's values. They follow from the first seed, so a resume finds the same."""
    space, source = experiment.tune.space, random.Random(f"sweep {experiment.seed[0]}")
    grids = {key: each.grid for key, each in space.items() if each.grid}
    points = itertools.cycle(itertools.product(*grids.values()))
    first, *others = (
        {key: each.draw(source) for key, each in space.items()}
        | dict(zip(grids, point, strict=True))
        for point in itertools.islice(points, experiment.tune.settings)
    )
    return [first | experiment.tune.first, *others]


def of_setting(experiment: Experiment, params: Mapping[str, Any]) -> Experiment:
    """A plain experiment with these values. Whole sections go first, so that keys add to them."""
    ordered = dict(sorted(params.items(), key=lambda item: item[0].count(".")))
    plain = experiment.model_copy(update={"tune": type(experiment.tune)()})
    return with_changes(plain, ordered)


def resource_cases(experiment: Experiment) -> list[Params]:
    """Settings with every combination of the listed values and bounds under `resources`."""
    return list(
        cases(experiment, [it for it in experiment.tune.space if it.startswith("resources")])
    )


def cases(experiment: Experiment, keys: Sequence[str]) -> Iterator[Params]:
    """The first setting, with every combination of these keys' listed values and bounds."""
    first, space = drawn(experiment)[0], experiment.tune.space
    for each in itertools.product(*(space[key].values or space[key].bounds for key in keys)):
        yield first | dict(zip(keys, each, strict=True))


def examples(experiment: Experiment) -> Iterator[Experiment]:
    """Checks each listed value and bound. Yields some that are worth building."""
    tune, first = experiment.tune, drawn(experiment)[0]
    varied = [
        {**first, key: value}
        for key, each in tune.space.items()
        for value in each.values or each.bounds
    ]
    seen: set[str] = set()
    for params in (*drawn(experiment)[:200], *varied):
        try:
            setting = of_setting(experiment, params)
            setting.check_settings()
        except InputError as error:
            raise InputError(f"tune.space: with {describe(params)}: {error}") from None
        kind = repr((setting.env, setting.algorithm_name, setting.callbacks))
        if kind not in seen and len(seen) < MOST_BUILT:
            seen.add(kind)
            yield setting
    if tune.scheduler == "pbt":
        _require_changeable(experiment)


def _require_changeable(experiment: Experiment) -> None:
    for key, each in experiment.tune.space.items():
        *sections, name = key.split(".")
        fractional = any(isinstance(value, float) for value in each.values or each.bounds)
        if (
            "algorithm" not in sections
            or "_kwargs" in key
            or not (fractional or name in _CHANGEABLE)
        ):
            raise InputError(
                f"tune.space.{key}: pbt copies weights between trials, so it can change only an "
                f"algorithm's rates and fractions, and {', '.join(_CHANGEABLE)}"
            )


def by_setting(run: Run) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in run.trials:
        groups.setdefault(trial.setting, []).append(trial)
    return groups


def recover_params(experiment: Experiment, trial: Trial) -> None:
    """Rewrites a lost params.json from the trial's config.yaml, which has the same values."""
    stored, params = read_stored(trial.path / CONFIG), {}
    for key, each in experiment.tune.space.items():
        listed = [value for value in each.values if _holds(stored, key, value)]
        params[key] = listed[0] if listed else reduce(getitem, key.split("."), stored.model_dump())
    trial.set_params(params)


def _holds(stored: Experiment, key: str, value: Any) -> bool:
    """However the value is spelt: the config has 2000 for 2k, and a section for a name."""
    with suppress(InputError):
        first, second = (
            (each.model_dump(exclude={"algorithm"}), each.algorithm_name, each.settings())
            for each in (stored, with_changes(stored, {key: value}))
        )
        return first == second
    return False


def scored(trials: list[Trial], metric: str) -> dict[str, Any] | None:
    """Each trial's last score, their mean, and whether any is `cut` or `over_limit`."""
    last = [next((it for it in reversed([*each.metrics()]) if metric in it), {}) for each in trials]
    if not (known := [Score.of(row, metric) for row in last if row]):
        return None
    marks = {"cut": any(it.cut for it in known), "over_limit": max(it.over for it in known)}
    return {
        "mean": statistics.mean(it.value for it in known),
        "scores": [row.get(metric) for row in last],
        **{name: mark for name, mark in marks.items() if mark},
    }


def as_score(row: Mapping[str, Any]) -> Score:
    """Of what scored() gave."""
    return Score(row["mean"], "cut" in row, row.get("over_limit", 0.0))


def ranking(experiment: Experiment, run: Run) -> list[dict[str, Any]]:
    """Settings by the mean of their seeds' last scores, those that finished every seed first.

    In a curriculum, a later stage counts for more than any score.
    """
    tune, rows = experiment.tune, []
    for setting, trials in by_setting(run).items():
        params = next(filter(None, (trial.params for trial in trials)), None)
        if params and (row := scored(trials, tune.metric)):
            done = all(trial.state == "done" for trial in trials)
            if experiment.stages:
                row["stage"] = statistics.mean(each.latest().get("stage", 0) for each in trials)
            rows.append({"setting": setting, **row, "finished": done, "params": params})

    def rank(row: dict[str, Any]) -> tuple[Any, ...]:
        level = row["finished"], row.get("stage")
        peers = (it for it in rows if (it["finished"], it.get("stage")) == level)
        whole = (it["mean"] for it in peers if not it.keys() & {"cut", "over_limit"})
        score = standing(as_score(row), tune.metric, tune.mode, max(whole, default=None))
        return "over_limit" not in row, *level, tune.better(score), tune.better(row["mean"])

    return sorted(rows, key=rank, reverse=True)


def conclude(experiment: Experiment, run: Run) -> list[dict[str, Any]]:
    """Writes the ranking, and the best setting as an experiment of its own."""
    if not experiment.tune.space or not (rows := ranking(experiment, run)):
        return []
    shown = [row | {"params": without_secrets(row["params"])} for row in rows]
    content = {"format": FORMAT, "metric": experiment.tune.metric, "settings": shown}
    write_json(run.path / RANKING, content)
    if "over_limit" in rows[0]:
        (run.path / BEST).unlink(missing_ok=True)
    else:
        best = of_setting(experiment, rows[0]["params"])
        write_atomically(run.path / BEST, best.to_yaml(in_full=False))
    return rows
