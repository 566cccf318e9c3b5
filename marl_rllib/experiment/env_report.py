"""How an environment is understood, from a few seconds of random play."""

import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

import torch
from gymnasium import spaces

from marl_rllib.envs.faults import gathered_warnings, warn_once
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.python.seats import seats_of
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, NonFiniteError, first_few
from marl_rllib.planning.fit import fitting_algorithms
from marl_rllib.planning.membership import has_winner, members_of
from marl_rllib.planning.probe import Probe, probe
from marl_rllib.planning.seating import with_enough_seats
from marl_rllib.planning.settings import DEFAULT_STEPS
from marl_rllib.planning.sharing import with_default_processes
from marl_rllib.planning.survey import pay_for_teams, survey, warn_of_late_pay
from marl_rllib.planning.team_settings import TeamSettings
from marl_rllib.seeds import seeded_globals
from marl_rllib.training.metrics import summary, team_returns

MOST_STEPS = 20_000
ENOUGH_EPISODES = 100
SECONDS, SECONDS_FOR_ONE_EPISODE = 3, 10


def check(settings: EnvSettings, teams: Mapping[str, TeamSettings]) -> dict[str, Any]:
    """What `marl check --json` prints."""
    try:
        return with_enough_seats(settings, partial(_check, teams=teams))
    except NonFiniteError as error:
        raise InputError(f"env: {error}") from None


def _check(settings: EnvSettings, teams: Mapping[str, TeamSettings]) -> dict[str, Any]:
    settings = with_default_processes(settings)
    with (
        gathered_warnings() as gathered,
        seeded_globals(0, "probe"),
        closing(make_env(settings, copies=1)) as env,
    ):
        (first, _), began = survey(env, settings), time.perf_counter()  # as training plans from

        def enough(episodes: int, _: object) -> bool:
            allowed = SECONDS if episodes else SECONDS_FOR_ONE_EPISODE
            return episodes >= ENOUGH_EPISODES or time.perf_counter() - began > allowed

        played = probe(env, MOST_STEPS, enough)
        rate = len(played.reward) / (time.perf_counter() - began)
        pay = pay_for_teams(env, first, DEFAULT_STEPS)
        if played.paid_late.any():
            warn_of_late_pay()
        _warn_of_idleness(env.spec, [first, played])
        inspection = env.inspect()
    no_state = env.no_state or inspection.state_fault
    spec, episodes = env.spec, played.episodes
    members = members_of(spec, teams, pay)
    return {
        "env": settings.name,
        "interface": env.interface,
        "agents": spec.agents,
        "max_agents": settings.max_agents,
        "turn_based": played.longest_wait > 0,
        "teams": {name: _team(spec, agents, played) for name, agents in members.items()},
        "has_winner": len(members) > 1
        and has_winner(
            spec, settings.win_by, bool(teams or env.won_by_survival), list(members.values()), pay
        ),
        "masks": played.masked,
        "state_size": spec.size * spec.obs_size if no_state else spec.state_size,
        "no_state": no_state or None,
        "steps": len(played.reward),
        "episodes": len(episodes),
        "episode_steps": summary(episodes.lengths) if len(episodes) else None,
        "time_limit": played.time_limit is not None,
        "agents_die": not episodes.survivors.all(),
        "info_numbers": tuple(dict.fromkeys((*played.numbers, *inspection.numbers))),
        "processes": bool(settings.processes),
        "steps_per_second": rate,
        "algorithms": fitting_algorithms(spec),
        "warnings": list(gathered),
    }


def _warn_of_idleness(spec: EnvSpec, probes: list[Probe]) -> None:
    steps = max(len(each.reward) for each in probes)
    acted = torch.stack([each.acted for each in probes]).any(0).tolist()
    seats = {seat for pool, count in spec.pools for seat in seats_of(pool, count)}
    idle = [it for it, did in zip(spec.agents, acted, strict=True) if not (did or it in seats)]
    if idle:
        warn_once(
            f"In {steps:,} steps of random play, {first_few(idle, 6)} never acted. An agent acts "
            "only when it is in play and is given an observation."
        )
    if not any(each.reward.any() for each in probes):
        warn_once(
            f"In {steps:,} steps of random play, all rewards were zero. Unless they are only rare, "
            "there is nothing to learn."
        )


def _team(spec: EnvSpec, agents: list[str], played: Probe) -> dict[str, Any]:
    team = spec.subset(agents)
    groups: dict[tuple[str, str], list[str]] = {}
    for agent, seen, done in zip(agents, team.observation_spaces, team.action_spaces, strict=True):
        groups.setdefault((_in_brief(seen), _in_brief(done)), []).append(agent)
    episodes = played.episodes
    return {
        "agents": agents,
        "spaces": [
            {"agents": group, "observation": seen, "action": done}
            for (seen, done), group in groups.items()
        ],
        "random_return": summary(team_returns(episodes, spec, team)) if len(episodes) else None,
        "algorithms": fitting_algorithms(team),
    }


def _in_brief(space: Any) -> str:
    """Gymnasium prints every bound of a Box whose bounds differ."""
    if isinstance(space, spaces.Box):
        low, high = (float(space.low.min()), float(space.high.max())) if space.low.size else (0, 0)
        return f"Box({low:g} to {high:g}, {space.shape}, {space.dtype})"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {_in_brief(part)}' for key, part in space.items())})"
    if isinstance(space, spaces.Tuple):
        return f"Tuple({', '.join(map(_in_brief, space))})"
    return str(space)
