"""Which agents each team has, and whether the teams compete."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence

import torch

from marl_rllib.envs.spaces.names import prefix
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown
from marl_rllib.planning.rivalry import Pay
from marl_rllib.planning.team_inference import ONLY_TEAM, infer_teams, teams_oppose
from marl_rllib.planning.team_settings import TeamSettings


def is_a_contest(
    spec: EnvSpec, given: Mapping[str, TeamSettings], members: Mapping[str, list[str]], pay: Pay
) -> bool:
    """Whether several teams change as they train, and one's gain is another's loss."""
    fixed = [name for name, team in given.items() if team.random or team.frozen]
    sides = [[spec.index[it] for it in agents] for n, agents in members.items() if n not in fixed]
    return len(sides) > 1 and teams_oppose(sides, pay, spec.turn_based)


def members_of(spec: EnvSpec, given: Mapping[str, TeamSettings], pay: Pay) -> dict[str, list[str]]:
    if spec.pools:  # a seat's rewards say nothing of any one agent's
        pay = Pay(torch.zeros_like(pay.steps), torch.zeros_like(pay.episodes))
    inferred = infer_teams(spec.agents, pay, spec.turn_based)
    if len(inferred) == 1:
        inferred = {ONLY_TEAM: list(spec.agents)}
    members = {name: list(agents_named(name, team, spec, inferred)) for name, team in given.items()}
    owner: dict[str, str] = {}
    for name, agents in members.items():
        for agent in agents:
            if owner.setdefault(agent, name) != name:
                raise InputError(f"teams: {agent!r} is in both {owner[agent]!r} and {name!r}.")
    for name, agents in inferred.items():
        if rest := [agent for agent in agents if agent not in owner]:
            members[f"{name}-rest" if name in members else name] = rest
    return members


def has_winner(
    spec: EnvSpec, win_by: str, declared: bool, teams: Sequence[Sequence[str]], pay: Pay
) -> bool:
    """False only for several teams that nothing but their names has set apart.

    The user, or the environment itself, may have `declared` them.
    """
    if win_by == "nobody":
        return False
    if declared or len(teams) == 1 or win_by != "auto":
        return True
    indices = [[spec.index[agent] for agent in team] for team in teams]
    return teams_oppose(indices, pay, spec.turn_based)


def agents_named(
    name: str, team: TeamSettings, spec: EnvSpec, inferred: Mapping[str, list[str]]
) -> Iterator[str]:
    """The agents that an entry names, in the environment's order."""
    found: set[str] = set()
    if not team.agents:
        found = {agent for agent in spec.agents if name in (agent, prefix(agent))}
        found = set(inferred.get(name, found))
        if not found:
            error = unknown("team", name, inferred, "teams")
            raise InputError(f"{error} For a team of your own, list its `agents`.")
    for pattern in map(str, team.agents):
        matches = [pattern] if pattern in spec.index else fnmatch.filter(spec.agents, pattern)
        matches = matches or [agent for agent in spec.agents if prefix(agent) == pattern]
        if not matches:
            raise unknown("agent", pattern, spec.agents, f"teams.{name}.agents")
        found.update(matches)
    return filter(found.__contains__, spec.agents)
