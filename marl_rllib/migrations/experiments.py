"""Experiment files of formats 1 and 2. Versions 0.1 and 0.2 read and wrote the first."""

import copy
from contextlib import suppress
from typing import Any

from marl_rllib.files import UNREADABLE
from marl_rllib.migrations import defaults

_ONLY_A_RUN_WROTE = {"format", "callbacks", "init_from", "rollout", "wandb"}  # all of these
_IN_A_SWEEPS_BEST = {"format", "name", "env", "algorithm", "steps", "seed", "teams"}


def upgraded(data: dict[str, Any], by_a_run: bool = False) -> dict[str, Any]:
    """In today's format. A file that names none has the first.

    A file does not say whether a run wrote it, except by being written in full.
    """
    if (version := str(data.get("format", 1)).strip()) not in ("1", "2"):
        return data
    data = copy.deepcopy(data)
    by_a_run |= data.keys() >= _ONLY_A_RUN_WROTE
    data.pop("tuned", None)  # a run's file holds the settings that this chose
    if version == "1":
        first_defaults = _takes_first_defaults(data, by_a_run)
    else:
        first_defaults = "bound_targets" in data.pop("fallbacks", {})
    if first_defaults or by_a_run or data.keys() >= _IN_A_SWEEPS_BEST:
        data["defaults_of"] = "0.1" if first_defaults else "0.2"
    if by_a_run and version == "1":
        with suppress(*UNREADABLE):  # the parser names the fault
            _state_what_the_run_had(data)
    return data | {"format": 3} if "format" in data else data


def _takes_first_defaults(data: dict[str, Any], by_a_run: bool) -> bool:
    chosen = str(data.get("defaults", 1 if by_a_run else 2))
    if chosen in ("1", "2"):
        data.pop("defaults", None)
    return chosen == "1"


def _state_what_the_run_had(data: dict[str, Any]) -> None:
    """A sweep's file leaves each trial's automatic choices open, and those have changed."""
    env = data["env"] = defaults.with_old_env_defaults(data["env"])
    resources = data["resources"] = defaults.RESOURCES_0_2 | data["resources"]
    if env.get("processes") and resources["envs"] is None:
        sharers = resources["env_runners"], resources["learners"]
        resources["envs"] = max(defaults.COPIES_IN_PROCESSES_0_2, *sharers)
    data["evaluation"].setdefault("sample", False)
    if data["evaluation"]["episodes"] is None and not data["evaluation"].get("steps"):
        data["evaluation"].setdefault("max_share", 1.0)
    for team in data["teams"].values():
        if team.get("frozen"):
            team["frozen"].setdefault("sample", False)


def as_checksummed(given: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Settings that differ from their defaults, as the version that wrote `stored` listed them."""
    if stored.get("format", 1) != 1:
        return given
    given = copy.deepcopy(given)
    if given.pop("defaults_of", None) == "0.1":
        given["defaults"] = 1
    if stored.get("tuned") is False:
        given["tuned"] = False
    added = {"env": ["timeout"], "resources": ["processes"], "evaluation": ["max_share"]}
    for section, key in (("resources", "overlap"), ("evaluation", "sample")):
        if not given.get(section, {}).get(key):
            added[section].append(key)
    for name in added.keys() & given.keys():
        given[name] = {key: it for key, it in given[name].items() if key not in added[name]}
        if not given[name]:
            del given[name]
    return given
