"""`tune: auto`: a space to search around the defaults that an algorithm takes for the run."""

from collections.abc import Callable
from typing import Any

from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.tune_settings import TuneSettings

Space = dict[str, list[Any]]


def _rate(value: float) -> Space:
    return {"log_uniform": [value / 4, value * 4]}


def _share(value: float) -> Space:
    return {"log_uniform": [value / 4, min(value * 4, 1)]}


def _horizon(gamma: float) -> Space:
    return {"uniform": [round(max(1 - 2 * (1 - gamma), 0), 4), round(1 - (1 - gamma) / 3, 4)]}


def _trace(value: float) -> Space:
    return {
        "uniform": [round(max(value - 0.4, 0), 2), max(round(min(value + 0.3, 0.95), 2), value)]
    }


def _halved_or_doubled(value: float) -> Space:
    return {"choice": sorted({type(value)(value / 2) or value, value, value * 2})}


# An algorithm's space has those of these settings that it has.
_AROUND: dict[str, Callable[[Any], Space]] = {
    "lr": _rate,
    "critic_lr": _rate,
    "gamma": _horizon,
    "td_lambda": _trace,
    "entropy_bonus": _rate,
    "epochs": _halved_or_doubled,
    "steps_per_update": _halved_or_doubled,
    "tau": _share,
    "imitation": _rate,
}


def with_own_space(experiment: Experiment, resolved: Experiment) -> Experiment:
    """An ordinary sweep. `resolved` is the experiment with its defaults written out."""
    tune, defaults = experiment.tune, resolved.algorithm
    stated = {*experiment.algorithm, *(key.removeprefix("algorithm.") for key in tune.space)}
    stated |= set() if resolved.steps else {"steps_per_update", "epochs", "entropy_bonus"}
    stated |= _AROUND.keys() - {"lr"} if resolved.algorithm_name == "bc" else set()
    stated |= {"tau"} if defaults.get("target_update") == "hard" else set()
    stated |= {"td_lambda"} if defaults.get("n_step") else set()
    stated |= {"imitation"} if isinstance(defaults.get("imitation"), dict) else set()
    first = {
        key: value
        for key in _AROUND
        if key not in stated and isinstance(value := defaults.get(key), int | float) and value
    }
    given = tune.model_dump(exclude_unset=True, exclude={"auto", "space", "first"})
    usual = {"search": "random" if tune.scheduler == "pbt" else "optuna"}
    given["space"] = {
        f"algorithm.{key}": _AROUND[key](it) for key, it in first.items()
    } | tune.space
    given["first"] = {f"algorithm.{key}": it for key, it in first.items()} | tune.first
    algorithm = experiment.algorithm | {"name": resolved.algorithm_name}
    swept = TuneSettings.parse(usual | given, "tune")
    return experiment.model_copy(update={"tune": swept, "algorithm": algorithm})
