"""Keeps our plans and settings out of the pickles in RLlib's checkpoints.

In place of a plan they hold its choices, in the keys of an experiment file. A new probe and those
choices give the same plan again.
"""

import io
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from pyarrow import fs
from ray import cloudpickle
from ray.rllib.utils.checkpoints import Checkpointable

from marl_rllib.errors import InputError
from marl_rllib.migrations.defaults import algorithm_defaults
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.planner import make_plan
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.teams import Team
from marl_rllib.settings import as_dicts

FORMAT = 3  # of a config's state, and of the choices in it


def choices_of(plan: Plan) -> dict[str, Any]:
    teams = {name: _entry(team) for name, team in plan.teams.items()}
    first = next(iter(plan.teams.values()))
    return {
        "format": FORMAT,
        "seed": plan.seed,
        "steps": plan.steps,
        "env": as_dicts(plan.env) | {"kwargs": plan.env.kwargs},
        "algorithm": teams[first.name]["algorithm"],
        "teams": teams if len(teams) > 1 or first.given.agents else {},
        "resources": {
            "envs": plan.stated_copies,
            "processes": plan.processes,
            "overlap": plan.overlap,
        },
        "rollout": {"steps": plan.row_steps, "burn_in": plan.burn_in},
        "evaluation": {
            "every": plan.evaluate_every,
            "episodes": None if plan.evaluation_steps else plan.evaluation_episodes,
            "max_share": plan.evaluation_share,
            "sample": plan.evaluation_samples,
        },
    }


def _entry(team: Team) -> dict[str, Any]:
    entry: dict[str, Any] = as_dicts(team.given) | {"agents": team.spec.agents}
    if team.given.frozen:
        entry["frozen"] = team.frozen_section()
    if team.learns:
        entry["algorithm"] = {"name": team.algorithm, **as_dicts(team.settings)}
    return entry


def require_readable(version: int) -> None:
    if version > FORMAT:
        raise InputError(f"The checkpoint has format {version}. Upgrade marl-rllib to open it.")


def _of_the_teams(choices: Mapping[str, Any]) -> dict[str, Any]:
    return {key: choices[key] for key in ("env", "steps", "teams", "defaults_of") if key in choices}


def with_choices(trial: TrialSettings, choices: Mapping[str, Any]) -> TrialSettings:
    given = _of_the_teams(choices) | {"rollout": choices["rollout"]}
    given |= {key: dict(getattr(trial, key)) | choices[key] for key in ("resources", "evaluation")}
    return TrialSettings.parse(given)


def as_chosen_before(
    trial: TrialSettings, section: Mapping[str, Any], plan: Plan, saved: Mapping[str, Any]
) -> TrialSettings:
    """`trial`, with the values in the policy.json `saved`, where today's defaults might differ."""
    teams = dict(trial.teams)
    for name in plan.learning:
        team, stored = plan.teams[name], saved["teams"].get(name, {}).get("algorithm", {})
        own = team.given.algorithm or {}
        stated = {**section, **own} if team.algorithm == section["name"] else own
        given = team.method_class.Settings.parse({k: v for k, v in stated.items() if k != "name"})
        keys = {*filter(given.is_open, given.all_rules())}
        keys |= algorithm_defaults("0.2", given, team.situation).keys()
        chosen = {key: stored[key] for key in keys & stored.keys()}
        agents = team.spec.agents if trial.teams else ()
        teams[name] = team.given.model_copy(update={"algorithm": own | chosen, "agents": agents})
    # Version 0.1 lacked two settings, but a config that restores is not of that version.
    old = {"defaults_of": "0.2"} if saved["format"] == 1 else {}
    return trial.model_copy(update={"teams": teams, "env": plan.env, **old})


def plan_for_a_module(choices: Mapping[str, Any]) -> Plan:
    """For an RLModule that is restored alone, and so has no use for the choices about sampling."""
    require_readable(choices["format"])
    trial = TrialSettings.parse(_of_the_teams(choices))
    return make_plan(trial, choices["algorithm"], choices["seed"])


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Plan):
            return dict, (choices_of(value),)
        return super().reducer_override(value)


def replace_plans(filesystem: fs.FileSystem, folder: str, components: Iterable[str]) -> None:
    """In a checkpoint that was just saved. RLlib's own classes write some of its pickles."""
    selectors = [fs.FileSelector(folder)]
    for name in components:
        selectors.append(fs.FileSelector(f"{folder}/{name}", allow_not_found=True, recursive=True))
    for file in chain.from_iterable(map(filesystem.get_file_info, selectors)):
        if file.base_name == Checkpointable.CLASS_AND_CTOR_ARGS_FILE_NAME:
            with filesystem.open_input_stream(file.path) as stream:
                _Pickler(plain := io.BytesIO()).dump(cloudpickle.loads(stream.read()))
            with filesystem.open_output_stream(file.path) as stream:
                stream.write(plain.getvalue())
