"""Who plays each team when a saved policy is scored or filmed."""

import difflib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import RandomPolicy, TeamPolicy
from marl_rllib.runs.folder import Run
from marl_rllib.runs.policies import open_saved, policy_folder
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place, locate

Policies = dict[str, TeamPolicy]  # by team


class Opponent(NamedTuple):
    """What `--against` names."""

    name: str
    saved: SavedPolicy | None = None  # None plays at random
    folder: Place | None = None


def open_opponent(
    against: str, trial: str | None, checkpoint: str, their_trial: str | None = None
) -> Opponent:
    """Unless `their_trial` says which, it is the trial of the same name as ours, or the first."""
    if against.lower() == "random":
        if their_trial is not None:
            raise InputError("--against-trial: random play has no trials.")
        return Opponent(against)
    if not locate(against).exists() and difflib.get_close_matches(against, ["random"]):
        raise unknown("run", against, ["random"], "--against")
    if their_trial is None and trial and Trial.of(locate(against), trial).path.exists():
        their_trial = trial
    saved = open_saved(against, their_trial, "last" if checkpoint == "last" else "best")
    return Opponent(against, saved, policy_folder(against, their_trial))


def opponents_from(opponent: Opponent, teams: Mapping[str, EnvSpec]) -> dict[str, TeamPolicy]:
    """Where the opponent's own team was random, its first plays."""
    if (other := opponent.saved) is None:
        return {name: RandomPolicy(spec) for name, spec in teams.items()}
    found = {}
    for name, spec in teams.items():
        found[name] = other.policy_for(spec, None, opponent.name)
        if isinstance(found[name], RandomPolicy):
            found[name] = other.policy_for(spec, next(iter(other.policies)), opponent.name)
    return found


@dataclass(frozen=True)
class Match:
    """Who plays: a trial's saved policy for `team`, and `against` for the others."""

    run: Run
    trial: str
    checkpoint: str
    team: str | None = None
    against: str | None = None
    against_trial: str | None = None

    @cached_property
    def saved(self) -> SavedPolicy:
        return open_saved(self.run.path, self.trial, self.checkpoint)

    @cached_property
    def opponent(self) -> Opponent | None:
        if not (against := self.against or (self.against_trial and str(self.run.path))):
            return None
        found = open_opponent(against, self.trial, self.checkpoint, self.against_trial)
        own = self.run.trial(self.trial).policy_folder.resolve()
        itself = found.folder and str(found.folder.resolve()) == str(own)
        if itself and self.against_trial is None:
            warnings.warn(
                f"{self.trial} plays against itself. Name another trial with --against-trial.",
                stacklevel=1,
            )
        return found

    def line_up(self, spec: EnvSpec, where: str) -> tuple[Policies, Policies]:
        """The saved policies, `team` first, and the opponent's for the others or the only one."""
        saved, team = self.saved.policies, self.team or next(iter(self.saved.policies))
        if team not in saved:
            raise unknown("team", team, saved, "--team")
        replaced = [name for name in saved if name != team and self.opponent]
        seats = {team: saved[team], **saved} | {n: RandomPolicy(saved[n].spec) for n in replaced}
        policies = regrouped(seats, spec, where)
        specs = {name: policies[name].spec for name in list(policies)[1:] or policies}
        return policies, opponents_from(self.opponent, specs) if self.opponent else {}
