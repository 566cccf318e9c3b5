"""What a deployed policy can tell, from its observations, of an environment of another size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.envs.spaces.marking import with_marks
from marl_rllib.envs.spaces.names import prefix
from marl_rllib.envs.spaces.observations import resized
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError


def spec_seen_in(
    observations: Sequence[Mapping[Any, Any]],
    roster: Iterable[Any],
    trained: EnvSpec,
    attends: bool,
) -> EnvSpec | None:
    """Each agent is taken to be like a trained one of its prefix. None if that cannot be.

    `observations` are each environment's, and `roster` lists all its agents, if that is known.
    """
    seen = [(str(a), it) for each in observations for a, it in each.items() if it is not None]
    agents = dict.fromkeys([*map(str, roster), *(agent for agent, _ in seen)])
    if not attends:  # those that are missing may only be absent
        agents = dict.fromkeys(trained.agents) | agents
    models = {prefix(agent): index for index, agent in enumerate(trained.agents)}
    if not all(prefix(agent) in models for agent in agents):
        return None
    like = {agent: trained.index.get(agent, models[prefix(agent)]) for agent in agents}
    shapes: dict[str, Space] = {}  # by prefix
    try:
        if attends:
            for agent, value in seen:
                space = shapes.get(prefix(agent), trained.observation_codecs[like[agent]].space)
                shapes[prefix(agent)] = resized(space, value)
    except (LookupError, TypeError, ValueError):
        return None
    spec = replace(
        trained,
        agents=tuple(agents),
        observation_spaces=tuple(
            shapes.get(prefix(agent), trained.observation_spaces[at]) for agent, at in like.items()
        ),
        action_spaces=tuple(trained.action_spaces[at] for at in like.values()),
        marks=(),
    )
    return _with_entities(spec, trained, list(like.values())) if attends else spec


def _with_entities(spec: EnvSpec, trained: EnvSpec, like: list[int]) -> EnvSpec:
    marked = zip(trained.agents, trained.marks, strict=False)
    stretches = {prefix(agent): marks.stretches for agent, marks in marked if marks}
    try:
        spec = with_marks(spec, stretches, trained.targets)
    except InputError as error:
        raise InputError(
            f"The observations do not fit {spec.size} agents: {error}. If some agents are not in "
            "play yet, call policy.reset(env=env)."
        ) from None
    actions, made = [], dict[tuple[int, int], Space]()
    for entities, at in zip(spec.agents_entities, like, strict=True):
        space, before = trained.action_spaces[at], trained.agents_entities[at]
        if entities and before and entities.targets and isinstance(space, spaces.Discrete):
            count = int(space.n) + entities.count(entities.targets) - before.count(before.targets)
            space = made.setdefault((at, count), spaces.Discrete(count, start=int(space.start)))
        actions.append(space)
    return replace(spec, action_spaces=tuple(actions))
