"""Whether an algorithm and its encoder can take a team's spaces."""

from marl_rllib.algorithms.registry import (
    ALGORITHMS,
    OFFLINE,
    method_class,
)
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError


def require_fit(algorithm: str, spec: EnvSpec) -> None:
    if _fits(algorithm, spec):
        return
    kind = "continuous" if spec.continuous else "discrete"
    if spec.continuous and spec.has_parts:
        kind = "partly continuous" if spec.has_box else "too many to list"
    raise InputError(
        f"{algorithm} cannot train {spec.listed_agents()}, whose actions are {kind}. "
        f"Algorithms that fit: {', '.join(fitting_algorithms(spec, algorithm in OFFLINE))}."
    )


def require_entities(spec: EnvSpec) -> None:
    if not any(spec.agents_entities):
        raise InputError(
            f"algorithm.encoder: attention needs sets of entities, and {spec.agents[0]!r} observes "
            f"{spec.observation_spaces[0]}. Give a Box of two axes or a Sequence, or mark the "
            "entities in a flat vector with env.entities."
        )
    pointing = spec.entities and spec.entities.targets
    if not spec.entities or (pointing and not spec.action_slots().all()):
        raise InputError(
            f"algorithm.encoder: attention needs the same entities and actions for all of "
            f"{spec.listed_agents()}. Put unlike agents in teams of their own."
        )


def fitting_algorithms(spec: EnvSpec, offline: bool = False) -> list[str]:
    return [name for name in (OFFLINE if offline else ALGORITHMS) if _fits(name, spec)]


def _fits(algorithm: str, spec: EnvSpec) -> bool:
    method = method_class(algorithm)
    if spec.continuous:
        return method.continuous or (method.branches and not spec.has_box)
    return method.discrete
