"""Starting from weights that were learnt before: another run's, or the last stage's."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.registry import method_class
from marl_rllib.errors import InputError
from marl_rllib.experiment.schema import Experiment
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.planner import make_plan
from marl_rllib.planning.team_settings import TeamSettings
from marl_rllib.policy.fitting import fitted
from marl_rllib.policy.likeness import acts_alike, differing, unlike_settings
from marl_rllib.policy.mean_field import Neighborhood
from marl_rllib.policy.settings import PolicySettings
from marl_rllib.policy.store import SavedPolicy, Weights
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.policy.weightless import (
    Weightless,
)
from marl_rllib.redaction import without_folders, without_secrets
from marl_rllib.runs.policies import open_saved

Section = Mapping[str, Any]  # an `algorithm` section
_NETWORK = ("settings", "head", "neighborhood", "transformer_blocks")
_MIXER = ("mixer", "mixer_kwargs")
# What a run takes from the one that it starts from, unless it says otherwise.
_INHERITED = {*PolicySettings.model_fields, *Neighborhood.model_fields, "blocks", *_MIXER}


def with_inherited_settings(experiment: Experiment) -> Experiment:
    """With the settings of `init_from`'s networks, wherever the experiment states none."""
    if (source := experiment.init_from) is None:
        return experiment
    apart = experiment.other_algorithms
    if not any(map(_unstated, [experiment.algorithm, *apart.values()])):
        return experiment
    saved = open_saved(source.run, source.trial, source.checkpoint)
    players = [name for name, it in saved.policies.items() if not isinstance(it, Weightless)]
    players = [source.team] if source.team in players else players

    def filled(section: Section) -> dict[str, Any]:
        """With what all the source's teams agree on."""
        first, *others = (_inherited(section, saved, name) for name in players)
        agreed = {k: v for k, v in first.items() if all(it.get(k, v) == v for it in others)}
        return {**section, **agreed}

    teams = dict(experiment.teams)
    for name, section in apart.items():
        teams[name] = teams[name].model_copy(update={"algorithm": filled(section)})
    sections = [filled(section) for section in (experiment.algorithm, *apart.values())]
    experiment = experiment.model_copy(update={"algorithm": sections[0], "teams": teams})
    if any(_inherited(section, saved, name) for section in sections for name in players):
        return _inheriting_by_team(experiment, saved, source.team)
    return experiment


def _inheriting_by_team(
    experiment: Experiment, saved: SavedPolicy, named: str | None
) -> Experiment:
    """The source's teams differ, and only the environment tells which of ours has which."""
    plan, teams = make_plan(experiment, experiment.algorithm, experiment.seed[0]), {}
    for name in plan.learning:
        team = plan.teams[name]
        own = team.given.algorithm or {}
        shared = experiment.algorithm if team.algorithm == experiment.algorithm_name else {}
        theirs = _source_of(plan, name, saved, named)
        section = {**own, **_inherited({**shared, **own}, saved, theirs)}
        implicit = TeamSettings(agents=team.spec.agents if experiment.teams else ())
        teams[name] = experiment.teams.get(name, implicit).model_copy(update={"algorithm": section})
    others = {name: team for name, team in experiment.teams.items() if name not in teams}
    return experiment.model_copy(update={"teams": teams | others})


def _unstated(section: Section) -> set[str]:
    """The keys that it could inherit. A preset states its settings."""
    settings = method_class(section["name"]).Settings
    preset = getattr(settings, "paper", {}) if section.get("preset") else {}
    possible = (_INHERITED & settings.model_fields.keys()) | _users_keys(section["name"])
    stated = {**preset, **section}
    if stated.get("normalize_observations") == "auto":
        del stated["normalize_observations"]
    return possible - stated.keys()


def _users_keys(algorithm: str) -> set[str]:
    """The settings that a user's algorithm adds to ours."""
    settings = method_class(algorithm).Settings
    ours = (each for each in settings.__mro__ if each.__module__.startswith("marl_rllib."))
    return settings.model_fields.keys() - {
        key for each in ours for key in getattr(each, "model_fields", ())
    }


def _inherited(section: Section, saved: SavedPolicy, team: str) -> dict[str, Any]:
    blueprint, trained = saved.policies[team].blueprint, saved.teams[team].get("algorithm", {})
    offered = blueprint.network_settings()
    if trained and not differing({"name": section["name"]}, trained):
        if blueprint.algorithm:  # the user's own code builds the policy
            offered |= {key: trained[key] for key in _users_keys(section["name"]) & trained.keys()}
        mixer = {key: trained[key] for key in _MIXER if key in trained}
        own = ":" in mixer.get("mixer", "")  # which is imported only if the experiment names it
        if "mixer" not in differing(section, mixer) and ("mixer" in section or not own):
            offered |= mixer
    return {key: offered[key] for key in offered.keys() & _unstated(section)}


def _source_of(plan: Plan, name: str, saved: SavedPolicy, named: str | None) -> str:
    theirs = saved.team_for(plan.teams[name].spec, named, "init_from")
    if isinstance(saved.policies[theirs], Weightless):
        raise InputError(
            f"init_from: the team {theirs!r} has no weights. Name another with init_from.team."
        )
    return theirs


def initial_weights(experiment: Experiment, plan: Plan) -> Weights:
    """What `init_from` gives each team that learns. Raises unless they would play as they did."""
    if (source := experiment.init_from) is None:
        return {}
    saved, weights = open_saved(source.run, source.trial, source.checkpoint), {}
    for name in plan.learning:
        theirs = _source_of(plan, name, saved, source.team)
        trained, weights[name] = saved.teams[theirs].get("algorithm", {}), saved.weights[theirs]
        if fault := _misreading(plan, name, saved.policies[theirs], trained, weights[name]):
            raise InputError(
                f"init_from: the policies differ in team {name!r}: {fault}. The weights would not "
                "compute what they learnt to. Give the same, or leave it out to inherit it."
            )
    return weights


def require_same_networks(before: Plan, plan: Plan) -> None:
    """Raises unless the weights of one stage would compute the same in the next."""
    for name in plan.learning:
        was, now = (each.describe_teams()[name] for each in (before, plan))
        if any(was["policy"].get(key) != now["policy"].get(key) for key in _NETWORK):
            keys = differing(now["algorithm"], was["algorithm"])
            keys = [key for key in keys if key in _INHERITED] or keys
            fault = _in_words(keys, now["algorithm"], was["algorithm"])
        else:
            method, policy = _as_if_trained(before, name), before.teams[name].build_policy()
            policy.load_state_dict(method.policy.state_dict())
            fault = _misreading(plan, name, policy, was["algorithm"], method.state_dict())
        if fault:
            raise InputError(f"a network cannot change within a run: {fault}.")


@torch.no_grad()
def _as_if_trained(plan: Plan, name: str) -> Method[Any]:
    """A new policy's outputs are near zero, where most settings make no difference."""
    method, generator = plan.build_method(name), torch.Generator().manual_seed(0)
    for parameter in method.policy.parameters():
        parameter.add_(0.3 * torch.randn(parameter.shape, generator=generator))
    return method


def _misreading(
    plan: Plan, name: str, source: TeamPolicy, trained: Section, weights: Mapping[str, Tensor]
) -> str:
    """Why a team would compute something else with a method's `weights`; empty if it would not.

    `source` is the policy that holds them, and `trained` that method's settings, if known.
    """
    team, theirs = plan.teams[name], source.blueprint
    assert team.blueprint
    ours, section = team.blueprint, plan.describe_teams()[name]["algorithm"]
    if keys := unlike_settings(ours, theirs):
        return _in_words(keys, ours.network_settings(), theirs.network_settings())
    source = fitted(source, team.spec, f"team {name!r}")
    if ours.settings.encoder == "attention" and source.spec.entities != team.spec.entities:
        return "env.entities or env.targets marks the observations in another way than before"
    method = plan.build_method(name)
    own = differing(ours.algorithm or {}, theirs.algorithm or {})
    own = [key for key in own if key in {"name", *_users_keys(section["name"])}]
    try:
        afresh = method.start_from(weights)
    except InputError as error:
        return _in_words(own, section, theirs.algorithm or {}) or str(error)
    one_is_own = bool(ours.algorithm) != bool(theirs.algorithm)
    if (own or one_is_own) and not acts_alike(method.policy, source):
        return _in_words(own, section, theirs.algorithm or {}) or "algorithm.name is another"
    return _in_words(_misread_elsewhere(method, afresh, section, trained), section, trained)


def _misread_elsewhere(
    method: Method[Any], afresh: list[str], section: Section, trained: Section
) -> list[str]:
    """The settings that change a mixer or a critic, though its weights still fit."""
    kept = {name for name, _ in method.named_children()} - set(afresh)
    matter = list(_MIXER) if "mixer" in kept else []
    for network, key in (("mixer", "mixer"), ("critic", "critic"), ("critics", "critic")):
        if network in kept and section.get(key) == "attention":
            matter.append("attention_heads")
    return [key for key in differing(section, trained) if key in matter]


def _in_words(keys: Iterable[str], now: Section, before: Section) -> str:
    now, before = (without_folders(without_secrets(each)) for each in (now, before))
    return "; ".join(f"algorithm.{key} is {now[key]}, and was {before[key]}" for key in keys)
