"""An estimate of the memory that a trial needs, made before any of it is taken."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from marl_rllib.algorithms.attention_critic import AttentionCritic
from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.errors import InputError
from marl_rllib.networks.communication import Graph
from marl_rllib.networks.entities import EntityEncoder
from marl_rllib.networks.images import ImageEncoder
from marl_rllib.networks.layers import Linear
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.stored_types import stored_types
from marl_rllib.planning.teams import Team

GIB = 2**30
GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_REMEDIES = {
    "collection": "lower resources.envs or rollout.steps",
    "replay": "lower algorithm.replay_steps or algorithm.replay_gib",
    "data": "lower data.memory_gib",
    "minibatch": "lower algorithm.batch_steps, or use a method that samples agents, such as mfq",
    "networks": "share weights, lower algorithm.hidden, or use a method without a central critic",
}


def step_bytes(team: Team, agents: int, replay: MethodSettings | None = None) -> int:
    """One step of so many of a team's agents, as collected or as `replay` stores it."""
    spec, blueprint = team.spec, team.blueprint
    size = {"obs": 4, "state": 4, "last_action": 4, "action": 4 if spec.continuous else 8}
    if replay:
        size = {name: kind.itemsize for name, kind in stored_types(spec, replay).items()}
    per_action, linked = 1, 0  # the legal mask, and neighbours
    if blueprint:
        per_action += size["last_action"] * blueprint.settings.last_action
        per_action += 4 * (blueprint.mean_field() is not None)
        linked = (
            8 * blueprint.settings.max_neighbors * (blueprint.settings.communication == "graph")
        )
    action = size["action"] * (spec.action_size if spec.continuous else 1)
    reward_and_masks = 6 + spec.turn_based
    own = spec.obs_size * size["obs"] + spec.action_size * per_action + action + reward_and_masks
    return agents * (own + linked) + spec.state_size * size["state"] * team.uses_state


def estimate(plan: Plan) -> dict[str, float]:
    """Bytes, by what takes them. Python, torch, Ray and the environment itself come on top."""
    frames = plan.row_length + 1
    step = sum(step_bytes(team, team.spec.size) for team in plan.teams.values())
    # The steps as played, stacked, and cut into rows; the last collection's rows may still be held.
    rows = plan.copies * plan.rows_per_collection
    needs = dict.fromkeys(_REMEDIES, 0.0) | {"collection": 4.0 * rows * frames * step}
    if not plan.steps:
        needs["collection"] = 0.0
    if data := plan.data:
        held = data.dataset.rows(plan.row_steps) * frames * step
        needs["data"] = min(held, data.room_bytes)
    for name in plan.learning:
        for part, size in _learner(plan, name, frames).items():
            needs[part] += size
    return needs


def _learner(plan: Plan, name: str, frames: int) -> dict[str, float]:
    team = plan.teams[name]
    settings, watched = team.settings, [plan.teams[other] for other in plan.watched_by(name)]
    assert settings
    buffer = settings.buffer_needs()
    method = team.sketch_method([each.spec for each in watched])
    # Trained weights come with a gradient, two moments, and a copy to act with or to save.
    networks = sum(each.nbytes * (5 if each.requires_grad else 1) for each in method.parameters())
    for phase in method.phases():
        networks += 2 * (phase.optimizers - 1) * sum(each.nbytes for each in phase.parameters)
    activations = 0  # the values that one agent's step leaves in the trained networks
    for path, module in method.named_modules():
        if isinstance(module, ImageEncoder | EntityEncoder) and not path.startswith("target."):
            activations += module.activations
        elif isinstance(module, Graph) and not path.startswith("target."):
            activations += 4 * settings.max_neighbors * settings.hidden[0]
        elif isinstance(module, AttentionCritic) and not path.startswith("target."):
            activations += team.spec.size  # its mask
        elif isinstance(module, Linear) and not path.startswith("target."):
            activations += sum(module.weight.shape[-2:]) // (
                1 if _per_agent(path, method) else team.spec.size
            )
    agents = settings.agents_per_row(team.spec)
    step = step_bytes(team, agents) + sum(step_bytes(each, each.spec.size) for each in watched)
    steps, value_bytes = buffer.batch_steps, 8.0  # a value and its gradient
    if buffer.on_policy:
        steps = max(steps, plan.collection_steps) * plan.row_length // plan.row_steps
        value_bytes = max(value_bytes / buffer.minibatches, 2)  # or the whole, without gradients
    needs = {
        "networks": float(networks),
        "minibatch": steps * (3 * step + value_bytes * agents * activations),
    }
    if buffer.replay_steps and plan.steps:
        row = frames * sum(step_bytes(each, each.spec.size, settings) for each in (team, *watched))
        needs["replay"] = row * max(buffer.replay_rows(plan.row_steps, row), 1)
    return needs


def _per_agent(path: str, method: Method[Any]) -> bool:
    """Whether a layer runs for each agent, and not once for the team."""
    once = path.startswith("critic") and method.columns == 1
    once &= not method.watches_others  # DDPG's actor asks its critic once for each agent
    return not (once or path.startswith("mixer"))


def _limit_files() -> Iterator[Path]:
    """Those of this process's control group and of each above it, in both versions of cgroups."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield GROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield GROUPS / "memory" / group / "memory.limit_in_bytes"


def machine_bytes() -> int:
    """This machine's memory, or the limit of its container or its job."""
    limits: list[int] = [psutil.virtual_memory().total]
    for file in _limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def require_memory(plan: Plan, limit_gib: float | None) -> None:
    needs = estimate(plan)
    limit = limit_gib * GIB if limit_gib else machine_bytes()
    if sum(needs.values()) <= limit:
        return
    parts = sorted(needs, key=needs.__getitem__, reverse=True)
    listed = ", ".join(f"{part} {needs[part] / GIB:,.2f}" for part in parts if needs[part])
    source = "resources.memory_gib allows" if limit_gib else "this machine has"
    raise InputError(
        f"This needs about {sum(needs.values()) / GIB:,.2f} GiB of memory ({listed}), and {source} "
        f"{limit / GIB:,.2f}. To make it fit, {_REMEDIES[parts[0]]}."
    )
