"""What a default may follow from: the budget, and what an environment shows of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from marl_rllib.envs.spaces.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class Situation:
    """One team's. What it says of episodes, rewards and units is a guess from random play."""

    steps: int  # the run's or, if it takes none, its dataset's
    spec: EnvSpec
    time_limit: int | None = None
    episode_steps: int | None = None  # the time limit, or a length that all episodes had
    longest_episode: int | None = None  # None if none ended
    rare_rewards: bool = False  # few steps pay anything but the usual
    reward_contrast: float = 1.0  # their deviation over their root mean square, if they varied
    smooth_rewards: bool = False  # nearly every step pays a little more or less than the last
    shared_rewards: bool = False  # the agents were paid, and very nearly alike
    data_steps: int = 0  # in the run's dataset
    takes_steps: bool = True  # or else it only learns from that
    has_teacher: bool = False
    opponents_learn: bool = False  # as in self-play, and their rewards oppose this team's
    alike_units: bool = True  # one mean and deviation serve all the agents' observations

    @property
    def is_guided(self) -> bool:
        return self.data_steps > 0 or self.has_teacher


class Choice(NamedTuple):
    value: Any
    reason: str  # completes "because"


# From the situation and the settings so far. With None, the setting's plain default stays.
Rule = Callable[[Situation, Any], Choice | None]
