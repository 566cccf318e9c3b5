"""A trial's settings in one spelling, so that those which mean the same are equal."""

import enum
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from marl_rllib import imports
from marl_rllib.envs.loading import catalog
from marl_rllib.envs.loading.arguments import keywords, parameters, typed_arguments
from marl_rllib.envs.loading.lookup import find_factory, makers_of
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError
from marl_rllib.experiment.schema import Experiment
from marl_rllib.report.hidden import Flat, shared

_SUITES = {"batched", "mpe2", *catalog.SUITES, *(it.partition(".")[0] for it in catalog.EXTRAS)}


def is_from_a_suite(env_id: str) -> bool:
    """Whether it is built in, or from a public suite."""
    first = re.split(r"[.:/]", env_id.lower().removeprefix("gym:"))[0]
    return first in _SUITES and ".py" not in env_id


def as_written(experiment: Experiment) -> dict[str, Any]:
    """Runs none of the code that it names."""
    settings = plain(experiment.model_dump(exclude={"wandb", "tune"}))
    for env in _env_sections(settings):
        if isinstance(env.get("id"), str) and env["id"].lower().startswith("batched/"):
            env["id"] = env["id"].lower()
        if isinstance(env.get("wrappers"), list):
            env["wrappers"] = [each for it in env["wrappers"] for each in _one_by_one(it)]
    return dict(settings)


def as_received(experiment: Experiment) -> dict[str, Any]:
    """With the arguments in the types that the environment and its wrappers get."""
    settings = as_written(experiment)
    for section in _env_sections(settings):
        with suppress(InputError):  # which scoring reports
            env = EnvSettings.parse(dict(experiment.env) | section)
            if env.python:  # its code may not run here
                continue
            if section.get("kwargs"):
                factory = find_factory(env)
                typed = typed_arguments(factory, env.kwargs, makers_of(factory, env))
                section["kwargs"] = plain(typed)
            for wrapper in (it for it in section.get("wrappers", ()) if isinstance(it, dict)):
                for name, kwargs in wrapper.items():
                    wrapper[name] = plain(typed_arguments(_find_wrapper(name), kwargs))
    return settings


def given_defaults(env: EnvSettings) -> list[str]:
    """The keys of the arguments that only repeat their defaults."""
    with suppress(InputError):
        if env.kwargs and not env.python:
            makers = makers_of(factory := find_factory(env), env)
            given = plain(typed_arguments(factory, env.kwargs, makers))
            # A user's function may put defaults of its own among the keywords that it passes on.
            own = list(parameters(factory).values())
            taken = keywords(factory, makers) if is_from_a_suite(env.name) else own
            defaults = {each.name: plain(each.default) for each in reversed(taken)}
            same = (k for k, v in given.items() if k in defaults and repr(v) == repr(defaults[k]))
            return [f"env.kwargs.{name}" for name in same]
    return []


def _env_sections(settings: dict[str, Any]) -> list[dict[str, Any]]:
    owners = (settings, settings["evaluation"], *settings["stages"])
    return [each["env"] for each in owners if isinstance(each["env"], dict)]


def _one_by_one(wrapper: Any) -> list[Any]:
    items = wrapper.items() if isinstance(wrapper, dict) else [(wrapper, None)]
    return [{name: kwargs} if kwargs else name for name, kwargs in items]


def _find_wrapper(name: str) -> Any:
    if imports.is_reference(name):
        return imports.load(name, "env.wrappers")
    return getattr(imports.load_module("supersuit"), name.lower(), None)


def plain(value: Any) -> Any:
    """As JSON can hold it, with 3 for 3.0."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple | set):
        return list(map(plain, sorted(value, key=repr) if isinstance(value, set) else value))
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        if not math.isfinite(value):
            return str(value)
        return int(value) if value.is_integer() else value
    return value if value is None or isinstance(value, int | str) else str(value)


def flat(section: Mapping[str, Any], path: str = "") -> Flat:
    found: Flat = {}
    for key, value in section.items():
        name = f"{path}{key}"
        opens = isinstance(value, dict) and not ("kwargs" in name and _hides_more(name, value))
        found |= flat(value, f"{name}.") if opens else {name: value}
    return found


def _hides_more(name: str, section: dict[str, Any]) -> bool:
    """Whether it must stay whole, since one of its keys is private, or marks another as secret."""
    by_key = {key: shared(f"{name}.{key}", value) for key, value in section.items()}
    return bool(shared(name, section) != by_key)
