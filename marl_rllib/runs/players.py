"""A player: a run, a bundle, random play, or the user's own controller."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from marl_rllib import imports
from marl_rllib.envs.controllers.instance import load_controller
from marl_rllib.envs.controllers.names import RANDOM, Controller, is_controller, is_random
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import unknown
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.policy.weightless import ControllerPolicy, RandomPolicy, Weightless
from marl_rllib.runs.policies import open_saved, policy_folder
from marl_rllib.storage import Place, locate

Policies = dict[str, TeamPolicy]  # by team


@dataclass(frozen=True)
class Player:
    name: str  # as it was typed
    saved: SavedPolicy | None = None
    folder: Place | None = None  # of what was saved
    controller: str = ""  # its reference. With neither this nor `saved`, it plays at random

    def policy_for(self, team: EnvSpec, side: str, saved_as: str | None = None) -> TeamPolicy:
        """A controller has one instance for each `side`, which sees all of that side's agents."""
        if self.saved:
            return self.saved.policy_for(team, saved_as, self.name)
        if self.controller:
            return ControllerPolicy(team, Controller(self.controller, side))
        return RandomPolicy(team)

    def policies_for(self, teams: Mapping[str, EnvSpec], side: str) -> Policies:
        """Where a saved policy's own team had no network, its first plays."""
        found = {name: self.policy_for(team, side) for name, team in teams.items()}
        for name, policy in found.items():
            if self.saved and isinstance(policy, Weightless):
                found[name] = self.policy_for(policy.spec, side, next(iter(self.saved.policies)))
        return found


def open_player(
    name: str, where: str, trial: str | int | None = None, checkpoint: str | int = "best"
) -> Player:
    """`where` is the option or the key that names it."""
    if is_random(name):
        return Player(name)
    if is_controller(name):
        load_controller(reference := imports.anchored(name, Path.cwd()), where)
        return Player(name, controller=reference)
    if not locate(name).exists() and difflib.get_close_matches(Path(name).name, [RANDOM]):
        raise unknown("run", Path(name).name, [RANDOM], where)
    return Player(name, open_saved(name, trial, checkpoint), policy_folder(name, trial))
