"""From a blueprint to a policy that weights can be loaded into."""

from collections.abc import Mapping
from typing import Any

import torch

from marl_rllib import imports
from marl_rllib.errors import InputError
from marl_rllib.policy.blueprints import Blueprint, TransformerBlueprint
from marl_rllib.policy.network import NetworkPolicy
from marl_rllib.policy.subteam import SubteamPolicy
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.policy.transformer import TransformerPolicy

# Acting needs no mixer's code, and a stranger's file must not get to name any code here.
_BARRED = {
    "name",
    "mixer_kwargs",
    "encoder",
    "encoder_kwargs",
    "communication",
    "communication_kwargs",
}


def built(blueprint: Blueprint) -> TeamPolicy:
    """For the agents that the blueprint `plays`."""
    whole = built_whole(blueprint)
    return SubteamPolicy(whole) if blueprint.plays else whole


def built_whole(blueprint: Blueprint) -> NetworkPolicy:
    """For all the team's agents. Making it leaves the global random stream as it was."""
    with torch.random.fork_rng(devices=[]):
        if blueprint.algorithm:
            policy = _by_algorithm(blueprint, blueprint.algorithm)
        elif isinstance(blueprint, TransformerBlueprint):
            policy = TransformerPolicy(blueprint)
        else:
            policy = NetworkPolicy(blueprint)
    policy.blueprint = blueprint
    return policy.requires_grad_(False)


def _by_algorithm(blueprint: Blueprint, section: Mapping[str, Any]) -> NetworkPolicy:
    method = imports.load(section["name"], "algorithm")
    if not issubclass(getattr(method, "Policy", object), NetworkPolicy):
        raise InputError(f"algorithm: {section['name']} is not a subclass of marl_rllib.Method")
    given = {key: value for key, value in section.items() if key not in _BARRED}
    if ":" in str(given.get("mixer")):
        del given["mixer"]
    settings = method.Settings.parse({**blueprint.to_json()["settings"], **given}, "algorithm")
    policy: NetworkPolicy = method(settings, blueprint.spec, blueprint.watched).policy
    return policy
