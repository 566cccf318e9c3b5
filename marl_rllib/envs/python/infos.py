"""The numbers in an environment's infos, and the keys that may hide a mask."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from marl_rllib.envs.python.simulator import Outcome
from marl_rllib.envs.spaces.spec import EnvSpec


def _number(value: Any, agents: int) -> float | None:
    if getattr(value, "size", 1) == 1 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, np.ndarray | list | tuple) and len(value) == agents:  # one for each
        each = [_number(part, 0) for part in value]
        return None if None in each or not each else sum(filter(None, each)) / agents
    return float(value) if isinstance(value, Real) else None


def _numbers(
    info: Any, agents: int = 0, prefix: str = "", depth: int = 3
) -> Iterator[tuple[str, float]]:
    for key, value in info.items() if isinstance(info, Mapping) and depth else ():
        if (number := _number(value, agents)) is not None:
            yield f"{prefix}{key}", number
        else:
            yield from _numbers(value, agents, f"{prefix}{key}.", depth - 1)


def numbers_in(outcome: Outcome, agents: Mapping[str, int]) -> dict[str, float]:
    """Those in the infos, by key, dotted if nested: the value for all, or the agents' mean."""
    own: dict[str, list[float]] = {}
    for agent, info in outcome.infos.items():
        for name, number in _numbers(info) if str(agent) in agents else ():
            own.setdefault(name, []).append(number)
    shared = {key: value for key, value in outcome.shared_info.items() if str(key) not in agents}
    means = {name: sum(values) / len(values) for name, values in own.items()}
    return means | dict(_numbers(shared, len(agents)))


def paid_in(outcome: Outcome, spec: EnvSpec, names: Sequence[str]) -> list[list[float]]:
    """[names, N] each agent's own number, or else the one for all, or else 0.

    With turns, an info stays until it is rewritten, so it counts only as its agent reads it.
    """
    shared = {key: it for key, it in outcome.shared_info.items() if str(key) not in spec.index}
    paid = [_for_all(shared, name, spec.size) for name in names]
    reading = {*outcome.expected, *outcome.terminated, *outcome.truncated}
    for agent, info in outcome.infos.items():
        if str(agent) in spec.index and (agent in reading or not spec.turn_based):
            own = dict(_numbers(info))
            for row, name in zip(paid, names, strict=True):
                if name in own:
                    row[spec.index[str(agent)]] = own[name]
    return paid


def _for_all(shared: Mapping[Any, Any], name: str, agents: int) -> list[float]:
    if np.shape(shared.get(name, 0)) == (agents,):
        return list(shared[name])
    return [dict(_numbers(shared, agents)).get(name, 0.0)] * agents


def keys_in(outcome: Outcome) -> Iterator[str]:
    """Those of its infos and observations, and of the dicts directly inside them."""
    for holder in (outcome.shared_info, *outcome.infos.values(), *outcome.observations.values()):
        for key, value in holder.items() if isinstance(holder, Mapping) else ():
            if value is not None:
                yield str(key)
            if isinstance(value, Mapping):
                yield from map(str, value)
