"""How a policy whose spaces were inferred from a table sees a real environment."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces

from marl_rllib.envs.spaces import numbers
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.envs.spaces.spec import EnvSpec


def as_inferred(team: EnvSpec, trained: EnvSpec) -> EnvSpec:
    """`team` with the trained spaces, if a table of its play could have shown those."""
    if not trained.inferred or team.size != trained.size:
        return team
    for own, seen in zip(team.observation_codecs, trained.observation_codecs, strict=True):
        if own.size != seen.size or numbers.observation_numbers(own).is_choice.any():
            return team
    if not all(map(_covers, team.action_spaces, trained.action_spaces)):
        return team
    observed, taken = trained.observation_spaces, trained.action_spaces
    return replace(team, observation_spaces=observed, action_spaces=taken, inferred=True)


def true_names(agents: tuple[str, ...], spec: EnvSpec) -> tuple[str, ...]:
    """A table may give each agent by its index."""
    by_index = {str(index): agent for index, agent in enumerate(spec.agents)}
    return tuple(each if each in spec.index else by_index.get(each, each) for each in agents)


def _covers(true: Space, seen: Space) -> bool:
    if isinstance(true, spaces.Discrete) and isinstance(seen, spaces.Discrete):
        return bool(true.start == seen.start) and int(true.n) >= int(seen.n)
    if isinstance(true, spaces.Box) and isinstance(seen, spaces.Box):
        low, high = true.low.ravel(), true.high.ravel()
        return low.shape == seen.shape and bool(np.all((low <= seen.low) & (high >= seen.high)))
    return true == seen
