"""Experiment files of format 1, which versions 0.1 and 0.2 read and wrote."""

import copy
from contextlib import suppress
from typing import Any

from marl_rllib.files import UNREADABLE
from marl_rllib.migrations import defaults

_ONLY_A_RUN_WROTE = {"format", "callbacks", "init_from", "rollout", "wandb"}  # all of these


def upgraded(data: dict[str, Any], by_a_run: bool = False) -> dict[str, Any]:
    """In today's format. A file that names none has the first.

    Format 1 does not say whether a run wrote it, except by being written in full.
    """
    if str(data.get("format", 1)).strip() != "1":
        return data
    data = copy.deepcopy(data)
    by_a_run |= data.keys() >= _ONLY_A_RUN_WROTE
    chosen = str(data.get("defaults", 1 if by_a_run else 2))
    if chosen in ("1", "2"):
        data.pop("defaults", None)
    if chosen == "1":
        data["fallbacks"] = dict(defaults.ALGORITHM_0_1)
    if by_a_run:
        with suppress(*UNREADABLE):  # the parser names the fault
            _state_what_the_run_had(data)
    return data | {"format": 2} if "format" in data else data


def _state_what_the_run_had(data: dict[str, Any]) -> None:
    """A sweep's file leaves each trial's automatic choices open, and those have changed."""
    env = data["env"] = defaults.with_old_env_defaults(data["env"])
    resources = data["resources"] = defaults.RESOURCES_0_2 | data["resources"]
    if env.get("processes") and resources["envs"] is None:
        sharers = resources["env_runners"], resources["learners"]
        resources["envs"] = max(defaults.COPIES_IN_PROCESSES_0_2, *sharers)
    if data["evaluation"]["episodes"] is None and not data["evaluation"].get("steps"):
        data["evaluation"].setdefault("max_share", 1.0)
    teams = data["teams"].values()
    for team in teams:
        if team.get("frozen"):
            team["frozen"].setdefault("sample", False)
    sections = [data["algorithm"], *(team.get("algorithm") or {} for team in teams)]
    own_code = any(":" in each.get("name", "") for each in sections)  # with defaults of its own
    if data.get("tune", {}).get("space") and not own_code:
        data["fallbacks"] = data.get("fallbacks", {}) | defaults.ALGORITHM_0_2


def as_checksummed(given: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Settings that differ from their defaults, as the version that wrote `stored` listed them."""
    if stored.get("format", 1) != 1:
        return given
    given = copy.deepcopy(given)
    if given.pop("fallbacks", {}).keys() >= defaults.ALGORITHM_0_1.keys():
        given["defaults"] = 1
    added = {"env": ["timeout"], "resources": ["processes"], "evaluation": ["max_share"]}
    if not given.get("resources", {}).get("overlap"):
        added["resources"].append("overlap")
    for name in added.keys() & given.keys():
        given[name] = {key: it for key, it in given[name].items() if key not in added[name]}
        if not given[name]:
            del given[name]
    return given
