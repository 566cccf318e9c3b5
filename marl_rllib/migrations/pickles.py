"""RLlib's checkpoints of formats 1 and 2, which pickled the config with its whole plan.

`Algorithm.from_checkpoint` unpickles them itself, so each name that they hold must resolve. Only
the attributes that were pickled are read, and no method of today's classes is called on them.
"""

import sys
import warnings
from collections.abc import Callable, Collection
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from marl_rllib.migrations.defaults import ALGORITHM_0_1, RESOURCES_0_2, with_old_env_defaults
from marl_rllib.settings import as_dicts


class Placeholder:
    """Holds the attributes of an object that nothing uses any more."""


class PlanChoices(dict[str, Any]):
    """Unpickles a Plan as the plain data that format 3 stores in its place."""

    def __setstate__(self, plan: dict[str, Any]) -> None:
        teams = {name: _team(vars(team)) for name, team in plan["teams"].items()}
        first = next(iter(plan["teams"].values()))
        implicit = len(teams) == 1 and not vars(first.given)["agents"]
        counted = not plan.get("evaluation_steps")
        env = as_dicts(plan["env"]) | {"kwargs": vars(plan["env"])["kwargs"]}
        self.update(
            format=3,
            defaults_of="0.1",  # a plan of version 0.2 states the settings in which that differs
            seed=plan["seed"],
            steps=plan["steps"],
            env=with_old_env_defaults(env),
            algorithm=teams[first.name]["algorithm"],
            teams={} if implicit else teams,
            resources={"envs": plan["copies"], "processes": 0},
            rollout={"steps": plan["row_steps"], "burn_in": plan["burn_in"]},
            evaluation={
                "every": plan["evaluate_every"],
                "episodes": plan["evaluation_episodes"] if counted else None,
                "sample": plan.get("evaluation_samples", False),
            },
        )


def _team(team: dict[str, Any]) -> dict[str, Any]:
    entry: dict[str, Any] = as_dicts(team["given"]) | {"agents": vars(team["spec"])["agents"]}
    if entry["frozen"]:
        entry["frozen"]["sample"] = False
    elif team["algorithm"] and not entry["same_as"]:
        entry["algorithm"] = {"name": team["algorithm"], **as_dicts(team["settings"])}
    return entry


def _unstated(settings: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in ALGORITHM_0_1.items() if name in settings}


# Each name that has gone, with its place today or the class that stands in for it.
OLD_NAMES: dict[str, str | type] = {
    "algorithms.counterfactual:CounterfactualSettings": "algorithms.coma:COMASettings",
    "envs.actions:ActionCodec": "envs.spaces.actions:ActionCodec",
    "envs.entities:Entities": "envs.spaces.entities:Entities",
    "envs.entities:Marks": "envs.spaces.entities:Marks",
    "envs.entities:Span": "envs.spaces.entities:Span",
    "envs.finding:Registered": "envs.loading.lookup:Registered",
    "envs.finding:_with_config": "envs.loading.lookup:_with_config",
    "envs.lookup:Registered": "envs.loading.lookup:Registered",
    "envs.lookup:_with_config": "envs.loading.lookup:_with_config",
    "envs.observations:ObservationCodec": "envs.spaces.observations:ObservationCodec",
    "envs.spec:EnvSpec": "envs.spaces.spec:EnvSpec",  # a user's pickled class may use it
    "experiment.configuring:_make_callback": "rllib.callbacks:make_callback",
    "policy.team:Blueprint": "policy.blueprints:Blueprint",
    "policy.team:NetworkPolicy": "policy.network:NetworkPolicy",  # a user's may derive from it
    "training.plan:Plan": PlanChoices,
    "training.team_settings:Frozen": "planning.team_settings:PlayerSource",
    "training.team_settings:Snapshots": "planning.team_settings:Snapshots",
    "training.team_settings:TeamSettings": "planning.team_settings:TeamSettings",
    "training.teams:Team": Placeholder,
}


def provide_old_names() -> None:
    for old, today in OLD_NAMES.items():
        home, _, name = f"marl_rllib.{old}".partition(":")
        if home not in sys.modules and not find_spec(home):
            sys.modules[home] = ModuleType(home)
        setattr(import_module(home), name, _found(today) if isinstance(today, str) else today)


def _found(reference: str) -> Any:
    home, _, name = reference.partition(":")
    return getattr(import_module(f"marl_rllib.{home}"), name)


def upgrade_config(
    config: Any, version: int, settings: Collection[str], unsupported: Callable[..., dict[str, Any]]
) -> None:
    """Changes a config in place. `settings` are the names of its algorithm's.

    `unsupported` gives the default of each of RLlib's settings that was changed in vain.
    """
    state = vars(config)
    if version <= 1:  # it took settings that had no effect, and are now refused
        ignored, asked = unsupported(config, settings), dict(state["evaluation_config"] or {})
        kept = {key: asked.pop(key) for key in ("env", "env_config", "explore") if key in asked}
        if names := ", ".join([*ignored, *asked]):
            warnings.warn(f"The checkpoint's {names} had no effect.", stacklevel=1)
        state.update(ignored | _unstated(settings), evaluation_config=kept)
    if version <= 2:
        state.update(format=3, processes=RESOURCES_0_2["processes"])
