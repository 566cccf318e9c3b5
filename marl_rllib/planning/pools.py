"""The players that a team's `frozen` stands for."""

from marl_rllib.errors import InputError
from marl_rllib.planning.team_settings import FrozenSource, PlayerSource
from marl_rllib.policy.weight_files import saved_steps
from marl_rllib.runs.folder import Run
from marl_rllib.runs.policies import policy_folder

MOST_MEMBERS = 128


def members_of_pool(frozen: FrozenSource, where: str) -> list[PlayerSource]:
    """With each trial and checkpoint that `all` means."""
    members = [
        each.model_copy(update={"trial": trial, "checkpoint": checkpoint})
        for each in frozen.players
        for trial in _trials(each, where)
        for checkpoint in _checkpoints(each, trial)
    ]
    if len(members) > MOST_MEMBERS:
        raise InputError(
            f"{where}: it has {len(members):,} players, and the most is {MOST_MEMBERS}."
        )
    return members


def _trials(source: PlayerSource, where: str) -> list[str | int | None]:
    if str(source.trial).lower() != "all":
        return [source.trial]
    if not (trials := [each for each in Run(source.run).trials if each.has_policy()]):
        raise InputError(f"{where}: {source.run} holds no policy yet.")
    return [each.name for each in trials]


def _checkpoints(source: PlayerSource, trial: str | int | None) -> list[str | int]:
    if str(source.checkpoint).lower() != "all":
        return [source.checkpoint]
    return [*saved_steps(policy_folder(source.run, trial))] or ["last"]
