"""Policies, weights and bundles of format 1, which versions 0.1 and 0.2 wrote."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from marl_rllib.envs.spaces.actions import has_stand_in_bound
from marl_rllib.envs.spaces.gymnasium_spaces import space_from_json
from marl_rllib.migrations.defaults import POLICY_0_1, SPEC_0_1

_EPSILON = 1e-8


def with_added_epsilon(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Weights as they played when normalisers added an epsilon to every variance."""

    def is_a_divisor(key: str) -> bool:
        owner, _, name = key.rpartition(".")
        read_otherwise = ".kinds." in key or owner.endswith("moments")
        return name == "variance" and f"{owner}.count" in weights and not read_otherwise

    return {key: each + _EPSILON if is_a_divisor(key) else each for key, each in weights.items()}


def upgraded_weights(weights: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    return with_added_epsilon(weights) if version == 1 else weights


def upgraded_spec(spec: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    """Version 0.2 added keys to format 1, and version 0.1 scaled actions to any finite bound."""
    if version != 1:
        return spec
    actions = (space_from_json(spec["spaces"][index]) for index in set(spec["action_spaces"]))
    if "masks" not in spec and any(map(has_stand_in_bound, actions)):
        warnings.warn(
            "This policy's actions were stretched over a huge bound, which now counts as "
            "infinite. It acts on another scale, so train it again.",
            stacklevel=1,
        )
    return {**SPEC_0_1, **spec}


def upgraded_policy(policy: dict[str, Any], version: int) -> dict[str, Any]:
    """One team's blueprint, or the spec of a random team."""
    if version != 1:
        return policy
    policy = policy | {"spec": upgraded_spec(policy["spec"], version)}
    if "settings" in policy:
        policy["settings"] = {**POLICY_0_1, **policy["settings"]}
    if "watched" in policy:
        policy["watched"] = [upgraded_spec(each, version) for each in policy["watched"]]
    return policy


def upgraded_description(description: dict[str, Any]) -> dict[str, Any]:
    """Of policy.json. In format 1, only the run around it lists the wrappers."""
    if (version := int(description["format"])) != 1:
        return description
    teams = {
        name: team | {"policy": upgraded_policy(team["policy"], version)}
        for name, team in description["teams"].items()
    }
    spec = upgraded_spec(description["spec"], version)
    return description | {"spec": spec, "teams": teams, "wrappers": []}


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Of a bundle. In format 1, its teams are greedy, and only its origin lists the wrappers."""
    if manifest["format"] != 1:
        return manifest
    env = manifest["origin"].get("fitted_to") or manifest["origin"]["env"]
    return manifest | {"wrappers": env["wrappers"] if env else []}
