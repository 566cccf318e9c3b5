"""Checks an experiment against its environment and this machine, before Ray starts."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_rllib import imports
from marl_rllib.algorithms.registry import short_name
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.envs.spaces.names import prefix
from marl_rllib.errors import InputError
from marl_rllib.experiment.schema import AUTO, Experiment
from marl_rllib.experiment.starting import with_inherited_settings
from marl_rllib.planning.algorithm_choice import choose_algorithm
from marl_rllib.planning.findings import Findings, Needs
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.planner import findings_for, make_plan
from marl_rllib.planning.rollout import burn_in
from marl_rllib.planning.situations import filled_in
from marl_rllib.planning.teams import Team


def resolve(
    experiment: Experiment, known: Sequence[Findings] = (), cores: int | None = None
) -> tuple[Experiment, Plan]:
    """The experiment with every default and automatic choice written out, and its first trial.

    `known` findings spare it a probe, and `cores` are those that one trial has.
    """
    if experiment.algorithm_name == AUTO:
        return _with_our_algorithm(experiment, known, cores)
    with experiment.origins.in_errors():
        experiment = with_inherited_settings(experiment)
    settings = experiment.settings()
    with experiment.origins.in_errors():
        return _resolved(experiment, settings, known, cores)


def _with_our_algorithm(
    experiment: Experiment, known: Sequence[Findings], cores: int | None
) -> tuple[Experiment, Plan]:
    with experiment.origins.in_errors():
        found = findings_for(experiment, Needs(state=True), known)
        name, reason = choose_algorithm(experiment, found)
    named = experiment.model_copy(update={"algorithm": {"name": name}})
    resolved, plan = resolve(named, [found, *known], cores)
    return resolved, replace(plan, why_this_algorithm=reason)


def _resolved(
    experiment: Experiment, settings: MethodSettings, known: Sequence[Findings], cores: int | None
) -> tuple[Experiment, Plan]:
    for reference in experiment.callbacks:
        found = imports.load(reference, "callbacks")
        if not isinstance(found, type) or not hasattr(found, "on_train_result"):
            raise InputError(f"callbacks: {reference} is not a subclass of marl_rllib.MARLCallback")
    # Only what was given, since a team's preset may say otherwise than the defaults.
    section = {"name": experiment.algorithm_name, **settings.dump_of(experiment.algorithm)}
    plan = make_plan(
        experiment,
        section,
        experiment.seed[0],
        bool(experiment.callbacks),
        known=known,
        cores=cores,
    )
    users = [team for team in plan.teams.values() if team.algorithm == experiment.algorithm_name]
    if not users:
        raise InputError(
            f"algorithm: no team would use {experiment.algorithm_name}, since each names its own. "
            f"Change a team's with --set teams.{plan.learning[0]}.algorithm=..."
        )
    data = experiment.model_dump(exclude={"defaults_of"})
    task = _short_name(plan.env.name)
    if experiment.data and plan.data:
        data["data"] |= {"updates": plan.data.updates, "focus": plan.data.focus}
        task = task if experiment.has_env else Path(experiment.data.paths[0].split("?")[0]).stem
    data["name"] = experiment.name or f"{task}-{short_name(experiment.algorithm_name)}"[:100]
    if plan.teacher and (policy := plan.teacher[plan.learning[0]]).blueprint:
        data["teacher"]["sample"] = policy.sampled
    assert users[0].situation
    settings = filled_in(settings, users[0].situation, experiment.defaults_of)[0]
    data["algorithm"] |= settings.model_dump(mode="json")
    for key in ("reward", "normalize_observations"):  # which random play may have settled
        if data["algorithm"][key] == "auto" and key not in (users[0].given.algorithm or {}):
            data["algorithm"][key] = getattr(users[0].settings, key)
    # One plain team is left implicit, so that the file also suits another number of agents.
    if experiment.teams or len(plan.teams) > 1:
        data["teams"] = {
            name: _spelt_out(team, plan, data["algorithm"]) for name, team in plan.teams.items()
        }
        if experiment.stages:  # which may have other agents
            found = {name: _by_prefix(team, plan) for name, team in plan.teams.items()}
            given = {name: team.agents for name, team in experiment.teams.items()}
            named = {**{name: agents for name, agents in found.items() if agents}, **given}
            data["teams"] = {n: data["teams"][n] | {"agents": it} for n, it in named.items()}
    data["env"] = plan.env.model_dump()
    data["resources"] |= {
        "envs": plan.stated_copies,
        "processes": plan.processes,
        "overlap": plan.overlap,
    }
    data["rollout"] = {
        "steps": plan.row_steps,
        "burn_in": burn_in(experiment.rollout.burn_in, plan.teams),
    }
    episodes = None if plan.evaluation_steps else plan.evaluation_episodes
    data["evaluation"] |= {
        "every": plan.evaluate_every,
        "episodes": episodes,
        "max_share": plan.evaluation_share,
        "sample": plan.evaluation_samples,
    }
    return Experiment.parse(data), plan


def _spelt_out(team: Team, plan: Plan, default: dict[str, Any]) -> dict[str, Any]:
    agents = list(team.spec.agents)
    pattern = f"{prefix(agents[0])}*"
    short = len(agents) > 8 and fnmatch.filter(plan.spec.agents, pattern) == agents
    entry = {**team.given.model_dump(), "agents": [pattern] if short else agents}
    if team.given.frozen:
        entry["frozen"] = team.frozen_section()
    if team.learns and team.settings:
        section = {"name": team.algorithm, **team.settings.model_dump(mode="json")}
        entry["algorithm"] = None if section == default else section
    return entry


def _by_prefix(team: Team, plan: Plan) -> tuple[str, ...]:
    """The prefixes of a team's agents, unless other agents have them too."""
    prefixes = tuple(dict.fromkeys(map(prefix, team.spec.agents)))
    matching = sum(prefix(agent) in prefixes for agent in plan.spec.agents)
    return prefixes if matching == team.spec.size else ()


def _short_name(env_id: str) -> str:
    source = imports.split(env_id)[0].rpartition(":")[2]
    return Path(source).stem if source.endswith(".py") else re.split(r"[./]", source)[-1]
