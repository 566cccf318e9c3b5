"""From what random play showed, to the situation that a team's defaults follow from."""

import torch
from torch import Tensor

from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.algorithms.situation import Situation
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.migrations.defaults import algorithm_defaults
from marl_rllib.planning.probe import Probe
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.policy.joint import columns
from marl_rllib.policy.settings import PolicySettings

RARE, SMOOTH = 0.05, 0.8  # shares of the steps
OWN_PART = 0.1  # of the variance of a reward that counts as shared
JACKPOT = 10  # times the usual distance from the median reward


def filled_in(
    settings: MethodSettings, situation: Situation, defaults_of: str | None
) -> tuple[MethodSettings, dict[str, str]]:
    """With a value for all that was left open, and the reason for each that was chosen."""
    old = algorithm_defaults(defaults_of, settings, situation) if defaults_of else {}
    settings, reasons = settings.model_copy(update=old).chosen_for(situation)
    return settings, dict.fromkeys(old, f"version {defaults_of} had it so") | reasons


def situation_of(
    team: EnvSpec, whole: EnvSpec, played: Probe, trial: TrialSettings, data_steps: int
) -> Situation:
    reward = played.reward[:, columns(whole, team)]
    unusual = (reward != reward.median(0).values).any(1)
    several_ended = len(played.episodes.lengths) > 1
    pooled = played.ranges.normalization(team, PolicySettings(agent_id=False))
    return Situation(
        steps=trial.steps or data_steps,
        data_steps=data_steps,
        takes_steps=trial.steps > 0,
        has_teacher=trial.teacher is not None,
        spec=team,
        time_limit=played.time_limit,
        episode_steps=played.time_limit or (played.only_length if several_ended else None),
        longest_episode=played.episode_steps,
        rare_rewards=float(unusual.float().mean()) < RARE,
        reward_contrast=_contrast(reward) if unusual.any() else 1.0,
        smooth_rewards=_is_smooth(reward.sum(1)),
        shared_rewards=bool(unusual.any()) and _is_shared(reward),
        alike_units=pooled is True,
    )


def _contrast(reward: Tensor) -> float:
    reward = reward.double()
    return float((reward.var(0, correction=0).mean() / reward.square().mean()).sqrt())


def _is_shared(reward: Tensor) -> bool:
    apart = (reward - reward.mean(1, keepdim=True)).square().mean()
    return bool(apart <= OWN_PART * reward.var(0, correction=0).mean())


def _is_smooth(total: Tensor) -> bool:
    """Whether it takes ever new values, as a distance or a speed does, and has no jackpots."""
    if len(torch.unique(total)) < SMOOTH * len(total):
        return False
    distance = (total - total.median()).abs()
    return bool(distance.max() < JACKPOT * distance.mean())
