"""Whether one policy's weights would compute the same in another's network."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.blueprints import Blueprint
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.redaction import without_folders

_AGENTS_TRIED = 256  # over all copies


def differing(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """The keys that both have, with other values. A user's file may have moved."""
    shared = (key for key in ours if key in theirs)
    return [key for key in shared if without_folders(ours[key]) != without_folders(theirs[key])]


def unlike_settings(ours: Blueprint, theirs: Blueprint) -> list[str]:
    """Those that differ and have an effect."""
    return differing(_in_effect(ours, ours.spec), _in_effect(theirs, ours.spec))


def _in_effect(blueprint: Blueprint, spec: EnvSpec) -> dict[str, Any]:
    values, settings = blueprint.network_settings(), blueprint.settings
    if settings.encoder == "auto":
        values["encoder"] = "conv" if settings.images(spec.observation_space) else "mlp"
    encoder, communication = values["encoder"], settings.communication
    attends = encoder == "attention" or communication in ("attention", "graph")
    matters = {
        "encoder_kwargs": ":" in encoder,
        "conv_channels": encoder != "mlp",
        "attention_width": encoder == "attention",
        "attention_layers": encoder == "attention",
        "attention_heads": attends or "blocks" in values,
        "communication_kwargs": ":" in communication,
        "max_neighbors": communication == "graph",
        "agent_id": settings.share_weights and spec.size > 1,
        "nearest": values.get("neighborhood") == "nearest",
        "radius": values.get("neighborhood") == "radius",
    }
    return {key: value for key, value in values.items() if matters.get(key, True)}


def acts_alike(ours: TeamPolicy, theirs: TeamPolicy) -> bool:
    """On random observations. Only a user's own code knows what its settings do."""
    same_head = ours.blueprint.head == theirs.blueprint.head
    pairs = zip(_responses(ours, same_head), _responses(theirs, same_head), strict=True)
    return all(
        a.shape == b.shape and torch.allclose(a, b, atol=1e-6, equal_nan=True) for a, b in pairs
    )


def _responses(policy: TeamPolicy, draws: bool) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        return list(_two_steps(policy, draws))


def _two_steps(policy: TeamPolicy, draws: bool) -> Iterator[Tensor]:
    spec = policy.spec
    shape = max(_AGENTS_TRIED // spec.size, 1), spec.size
    joint = JointPolicy(spec, {"team": policy}, shape[0], torch.default_generator)
    everyone = torch.ones(shape, dtype=torch.bool)
    for sample in (False, draws):
        observation = Observation(
            obs=torch.rand(*shape, spec.obs_size),
            legal=spec.action_slots().expand(*shape, -1),
            alive=everyone,
            acting=everyone,
            position=torch.rand(*shape, 2),
            neighbors=torch.randint(-1, spec.size, (*shape, 1)),
        )
        seen = joint.by_team(observation)
        yield policy.outputs(seen["team"], joint.memories["team"])[0]
        yield joint.act(seen, explore=False, sample=sample)["team"]
