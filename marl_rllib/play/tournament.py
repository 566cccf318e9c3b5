"""Every player against every other, or beside it as a partner when there is one team."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.experiment.schema import Experiment
from marl_rllib.games.episodes import play_episodes
from marl_rllib.play.players import OURS, THEIRS, Venue
from marl_rllib.play.scores import scoring_env
from marl_rllib.policy.fitting import playing, regrouped
from marl_rllib.policy.network import NetworkPolicy
from marl_rllib.policy.transformer import TransformerPolicy
from marl_rllib.policy.weightless import (
    MODES,
    POOL,
    RandomPolicy,
)
from marl_rllib.runs.players import Player, Policies
from marl_rllib.seeds import derive
from marl_rllib.training.metrics import first_teams_results, standings

Pair = tuple[int, int]


@dataclass(frozen=True)
class Games:
    """Each pair's episodes, with the first of the two in the first seat."""

    seats: list[list[str]]  # the agents of each
    opposed: bool
    returns: dict[Pair, Tensor]  # [episodes, 2] each seat's, per agent
    results: dict[Pair, Tensor]  # [episodes] the first seat's: 1, a half or 0; if `opposed`
    modes: dict[str, str]  # by player: sampled, greedy or mixed
    cut: dict[Pair, int]  # episodes stopped before their end


def field_for(experiment: Experiment, players: Sequence[Player]) -> Venue:
    """A run that learnt beside frozen partners has several teams, in a task that has only one."""
    field = Venue.of(
        experiment, *sorted(players, key=lambda it: bool(it.saved and len(it.saved.policies) > 1))
    )
    frozen = sum(bool(team.frozen) for team in experiment.teams.values())
    if frozen and frozen == len(field.teams) - 1 and experiment.env.win_by in ("auto", "nobody"):
        inferred = Venue.of(experiment.model_copy(update={"teams": {}}))
        return inferred if len(inferred.teams) == 1 else field
    return field


def play_tournament(
    players: Mapping[str, Player],
    field: Venue,
    episodes: int,
    seed: int,
    max_steps: int,
    tell: Callable[[str], None],
    partners: int = 0,
) -> Games:
    """All pairs meet the same starts. The last few are `partners`, and meet only the rest."""
    names, experiment = list(players), field.experiment
    if episodes < (scenarios := len(experiment.env.scenarios)):
        raise InputError(f"--episodes: each of the {scenarios:,} scenarios needs one.")
    with closing(scoring_env(experiment.env, experiment.resources, field.spec, episodes)) as env:
        stand_ins = {name: RandomPolicy(each) for name, each in field.teams.items()}
        seated = regrouped(stand_ins, env.spec, names[0])
        teams = {name: env.spec.subset(each.spec.agents) for name, each in seated.items()}
        has_sides = len(teams) > 1
        opposed = has_sides and experiment.env.win_by != "nobody"
        lineups = [
            _sides(player, teams) if has_sides else _halves(name, player, env)
            for name, player in players.items()
        ]
        seats = [[a for each in seat.values() for a in each.spec.agents] for seat in lineups[0][:2]]
        games = Games(
            seats, opposed, {}, {}, dict(zip(names, map(_mode, lineups), strict=True)), {}
        )
        for row, column in product(range(len(names)), repeat=2):
            if min(row, column) >= len(names) - partners:
                continue
            tell(f"{names[row]} with {names[column]}")
            policies = lineups[row][0] | lineups[column][1]
            if row == column and not has_sides:  # so that all its agents can hear each other
                policies = lineups[row][2]
            played = play_episodes(
                env,
                policies,
                episodes,
                seed=derive(seed, "scoring"),
                max_steps=max_steps,
            )
            games.cut[row, column] = int(played.cut.sum())
            specs = [env.spec.subset(agents) for agents in seats]
            games.returns[row, column] = standings(played, env.spec, specs, by_survival=False)
            if opposed:
                scores = standings(played, env.spec, teams.values(), env.won_by_survival)
                games.results[row, column] = first_teams_results(scores).to(torch.float64)
    return games


def _mode(lineup: list[Policies]) -> str:
    """A player's frozen team may differ from its others."""
    modes = {policy.mode for seat in lineup for policy in seat.values()}
    modes = modes - {*MODES, POOL} or modes
    return modes.pop() if len(modes) == 1 else "mixed"


def _sides(player: Player, teams: Mapping[str, EnvSpec]) -> list[Policies]:
    """A player's policies for the first team, and for all the others."""
    first, *others = teams.items()
    seats = {OURS: dict([first]), THEIRS: dict(others)}
    try:
        return [player.policies_for(specs, side) for side, specs in seats.items()]
    except InputError:  # it has trained one side, which is unlike the other
        return [
            {team: player.policy_for(spec, side) for team, spec in specs.items()}
            for side, specs in seats.items()
        ]


def _halves(name: str, player: Player, env: BatchedEnv) -> list[Policies]:
    """A player's policy for the first half of the agents, for the second, and for all."""
    if env.spec.size < 2:
        raise InputError("A tournament needs at least two agents, and the environment has one.")
    agents, half = env.spec.agents, (env.spec.size + 1) // 2
    parts = {"first": agents[:half], "second": agents[half:]}
    if not (saved := player.saved):
        seats = (parts | {"all": agents}).items()
        return [{seat: player.policy_for(env.spec.subset(it), seat)} for seat, it in seats]
    if len(saved.policies) > 1:
        learnt = [team for team, described in saved.teams.items() if "algorithm" in described]
        if len(learnt) != 1:
            raise InputError(f"{name} has several teams, and another player has one.")
        own = saved.policies[learnt[0]]  # it trained beside partners, and takes either's place
        first, second = ({at: playing(own, env.spec.subset(it), name)} for at, it in parts.items())
        return [first, second, first | second]
    (whole,) = regrouped(saved.policies, env.spec, f"For {name}, the environment").values()
    if isinstance(whole, NetworkPolicy) and (
        whole.neighborhood
        or isinstance(whole, TransformerPolicy)
        or whole.blueprint.settings.communication != "none"
    ):
        warnings.warn(
            "Agents of different players cannot hear each other, which by itself may put "
            "cross-play below self-play.",
            stacklevel=1,
        )
    halves = [{seat: playing(whole, env.spec.subset(it), name)} for seat, it in parts.items()]
    return [*halves, {"all": whole}]
