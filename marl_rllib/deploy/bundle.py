"""A bundle: one checkpoint's policies, and nothing else. docs/deploying.md describes the format.

It may come from a stranger, so opening it imports only classes that the caller names.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from marl_rllib import imports, redaction
from marl_rllib.deploy import bundle_checks, manifest
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.migrations.policies import (
    upgraded_manifest,
    upgraded_policy,
    upgraded_spec,
    upgraded_weights,
)
from marl_rllib.policy import wrappers
from marl_rllib.policy.blueprints import read_blueprint
from marl_rllib.policy.store import (
    MissingCode,
    Reference,
    SavedPolicy,
    advice,
    build,
    given_for,
    own_code,
)
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.policy.weightless import (
    CONTROLLER,
    MODES,
    POOL,
    RandomPolicy,
    Weightless,
)
from marl_rllib.storage import Place

WEIGHTS = "weights.safetensors"
# What reading JSON of the wrong form can raise. Gymnasium's spaces assert.
_MALFORMED = (
    safetensors.SafetensorError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def is_bundle(folder: Place) -> bool:
    """Also one that has lost its manifest."""
    return any((folder / name).exists() for name in (manifest.MANIFEST, WEIGHTS))


def pack(saved: SavedPolicy) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest's part that acting needs, and the files beside it. A pool is left out."""
    policies = {
        team: RandomPolicy(it.spec) if it.mode == POOL else it
        for team, it in saved.policies.items()
    }
    tensors = {
        f"{team}/{name}": tensor.contiguous().clone()
        for team, policy in policies.items()
        for name, tensor in policy.state_dict().items()
    }
    try:
        bundle_checks.require_usable(tensors)
    except ValueError as error:
        raise InputError(f"This policy cannot act: {error}. Try another --checkpoint.") from None
    spec = _stateless(saved.spec)
    teams = {team: _described(policy) for team, policy in policies.items()}
    content = {"spec": spec, "teams": teams, "wrappers": wrappers.for_sharing(saved.wrappers)}
    return content, {WEIGHTS: safetensors.torch.save(tensors)}


def _stateless(spec: EnvSpec) -> dict[str, Any]:
    return {key: each for key, each in spec.to_json().items() if not key.startswith("state")}


def _spec(described: Mapping[str, Any], version: int) -> EnvSpec:
    bundle_checks.require_modest_spaces(described["spaces"])
    described = upgraded_spec(described, version)
    return EnvSpec.from_json({**described, "state_size": 0, "state_space": None})


def _described(policy: TeamPolicy) -> dict[str, Any]:
    agents = {"agents": list(policy.spec.agents)}
    if isinstance(policy, Weightless):
        return {**agents, "head": policy.mode}
    described = policy.blueprint.to_json()
    del described["spec"]
    settings = described["settings"]
    for kind in ("encoder", "communication"):
        settings[kind] = redaction.without_folders(settings[kind])
        settings[f"{kind}_kwargs"] = redaction.loading_arguments(settings[f"{kind}_kwargs"])
    if policy.blueprint.plays or policy.blueprint.settings.encoder == "attention":
        described["trained"] = _stateless(policy.blueprint.spec)  # a frozen one's may differ
    if section := described.get("algorithm"):
        name = redaction.without_folders(section["name"])
        described["algorithm"] = redaction.loading_arguments(section) | {"name": name}
    return agents | described | {"sample": policy.sampled}


def open_bundle(
    folder: Place, trial: str | int | None, checkpoint: str | int, **own: Reference
) -> SavedPolicy:
    content, files = manifest.read(folder)
    try:
        content = upgraded_manifest(content)
        saved = _unpacked(content, files[WEIGHTS], folder, own)
        origin = content["origin"]
        trials = (None, origin["trial"], str(origin["trial"]).rpartition("-")[2])
        checkpoints = ("best", origin["checkpoint"], str(saved.env_steps))
    except MissingCode:
        raise
    except _MALFORMED as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise manifest.damaged(folder, why) from None
    if (trial if trial is None else str(trial)) not in trials or str(checkpoint) not in checkpoints:
        raise InputError(
            f"{folder} is a bundle, which holds one policy: that of step {saved.env_steps:,}. "
            "Leave out the trial and the checkpoint, or export another."
        )
    return saved


def _unpacked(
    content: Mapping[str, Any], stored: bytes, folder: Place, own: Mapping[str, Reference]
) -> SavedPolicy:
    version = content["format"]
    spec = _spec(content["spec"], version)
    members = [agent for team in content["teams"].values() for agent in team["agents"]]
    if sorted(members) != sorted(spec.agents):
        raise ValueError("each agent should be in one team")
    tensors = safetensors.torch.load(stored)
    bundle_checks.require_usable(tensors)
    held: dict[str, dict[str, Tensor]] = {team: {} for team in content["teams"]}
    for key, tensor in tensors.items():
        team, _, name = key.rpartition("/")
        held[team][name] = tensor
    teams, weights, policies = {}, {}, {}
    for team, described in content["teams"].items():
        own_spec = spec.subset(described["agents"])
        trained = _spec(described["trained"], version) if "trained" in described else own_spec
        if own_spec.difference(trained.subset(own_spec.agents)):
            raise ValueError("a team's spaces should be its agents'")
        policy = {**described, "spec": trained.to_json()}
        policy.pop(CONTROLLER, None)  # a stranger's bundle might name one
        for other in policy.get("watched", ()):
            bundle_checks.require_modest_spaces(other["spaces"])
            other["state_space"] = None
        policy = upgraded_policy(policy, version)
        blueprint = None if policy["head"] in MODES else read_blueprint(policy)
        for each in (spec, trained):
            bundle_checks.require_modest_inputs(each, blueprint)
        if blueprint and not blueprint.algorithm:  # whose shapes only that code knows
            bundle_checks.require_fit(blueprint, held[team])
        held[team] = upgraded_weights(held[team], version)
        teams[team] = {"policy": policy}
        weights[team] = {f"policy.{name}": tensor for name, tensor in held[team].items()}
        if blueprint and own_code(policy):
            given = {kind: given_for(team, each) for kind, each in own.items()}
            where = f"{folder}, team {team!r}"
            policies[team] = _with_own_code(policy, weights[team], given, where)
        else:
            policies[team] = build(teams[team], weights[team])
        policies[team].sampled = bool(described.get("sample"))
    env_steps, listed = int(content["origin"]["env_steps"]), wrappers.described(content["wrappers"])
    return SavedPolicy(spec, teams, policies, weights, env_steps, listed, version)


def _with_own_code(
    policy: dict[str, Any],
    weights: Mapping[str, Tensor],
    given: Mapping[str, str | None],
    where: str,
) -> TeamPolicy:
    """Builds a policy around the caller's classes, which `policy` then names."""
    trained, now, withheld = [], [], []
    for kind, (section, key) in own_code(policy).items():
        if ":" not in (reference := given.get(kind) or ""):
            raise MissingCode(
                f"{where} has its own {kind}, {section[key]}, and a bundle runs no code "
                f"unasked. {advice(kind)}"
            )
        trained.append(section[key])
        now.append(reference)
        arguments = section.get(f"{kind}_kwargs", section)
        for name in [name for name, each in arguments.items() if each == redaction.WITHHELD]:
            withheld.append(name)
            del arguments[name]
        section[key] = imports.anchored(reference, Path.cwd())
    try:
        return build({"policy": policy}, weights)
    except (InputError, RuntimeError) as error:
        message = f"{where} was trained with {' and '.join(trained)}, and {' and '.join(now)} "
        message += f"fails: {error}"
        if withheld:
            message += (
                f"\nThe bundle withholds {', '.join(withheld)}, so the class needs a default there."
            )
        raise MissingCode(message) from None
