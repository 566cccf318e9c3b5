"""Who plays each team when a player is scored, filmed or recorded."""

from collections.abc import Mapping
from dataclasses import dataclass

from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown
from marl_rllib.experiment.schema import Experiment
from marl_rllib.planning.findings import Needs
from marl_rllib.planning.membership import has_winner, members_of
from marl_rllib.planning.planner import findings_for
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.weightless import RandomPolicy
from marl_rllib.runs.players import Player, Policies, open_player
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import locate

OURS, THEIRS = "ours", "theirs"  # the sides that a controller may play for


def open_opponent(
    against: str, trial: str | None, checkpoint: str, their_trial: str | None = None
) -> Player:
    """Unless `their_trial` says which, it is the trial of the same name as ours, or the first."""
    if their_trial is None and trial and Trial.of(locate(against), trial).path.exists():
        their_trial = trial
    found = open_player(
        against, "--against", their_trial, "last" if checkpoint == "last" else "best"
    )
    if their_trial is not None and not found.saved:
        raise InputError(f"--against-trial: {against} has no trials.")
    return found


@dataclass(frozen=True)
class Venue:
    """An environment, and its teams."""

    experiment: Experiment
    spec: EnvSpec
    teams: Mapping[str, EnvSpec]

    @classmethod
    def of(cls, experiment: Experiment, *players: Player | None) -> "Venue":
        """The first saved policy knows the teams. Without one, random play shows them."""
        for saved in (player.saved for player in players if player and player.saved):
            return cls(experiment, saved.spec, {n: it.spec for n, it in saved.policies.items()})
        found = findings_for(experiment, Needs(state=True), known=())
        members, env = members_of(found.spec, experiment.teams, found.pay), found.env
        sides = list(members.values())
        if not has_winner(found.spec, env.win_by, found.won_by_survival, sides, found.pay):
            env = env.model_copy(update={"win_by": "nobody"})
        teams = {name: found.spec.subset(agents) for name, agents in members.items()}
        return cls(experiment.model_copy(update={"env": env}), found.spec, teams)


@dataclass(frozen=True)
class Match:
    """`player` plays `team`, and the others too unless there is an `opponent`."""

    field: Venue
    player: Player
    team: str | None = None
    opponent: Player | None = None
    trial: Trial | None = None  # the player's, if it is a run
    checkpoint: str | None = None  # and if it was saved

    @property
    def experiment(self) -> Experiment:
        return self.field.experiment

    @property
    def env_steps(self) -> int:
        return self.player.saved.env_steps if self.player.saved else 0

    def line_up(self, spec: EnvSpec) -> tuple[Policies, Policies]:
        """The player's, `team` first, and the opponent's for the others or the only one."""
        player, teams = self.player, self.field.teams
        own = dict(player.saved.policies) if player.saved else player.policies_for(teams, OURS)
        if (team := self.team or next(iter(own))) not in own:
            raise unknown("team", team, own, "--team")
        replaced = [name for name in own if name != team and self.opponent]
        seats = {team: own[team], **own} | {name: RandomPolicy(teams[name]) for name in replaced}
        policies = regrouped(seats, spec, self.experiment.env.name)
        others = list(policies)[1:] or policies
        specs = {name: spec.subset(policies[name].spec.agents) for name in others}
        return policies, self.opponent.policies_for(specs, THEIRS) if self.opponent else {}

    def playing_together(self, spec: EnvSpec) -> Policies:
        own, opponents = self.line_up(spec)
        if opponents and len(own) == 1:
            raise InputError("--against: there is one team, so there is no other side to play.")
        return own | opponents
