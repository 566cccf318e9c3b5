"""How a team's observations must be standardised, so that their units do not matter."""

from typing import Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.spaces.gymnasium_spaces import leaves
from marl_rllib.envs.spaces.observations import ObservationCodec
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.settings import PolicySettings

FINEST = 2**-14  # a range that is a smaller share of its values keeps too few of 32 bits' digits
# Agents' ranges are unlike if one is so many times another. The second needs less to go on.
UNLIKE, PLAINLY_UNLIKE = 10, 1_000
FEWEST_CHANGES = 20  # for a feature's range in random play to be trusted
MOST_WATCHED = 2**16  # values in one step; more than that are images, or a large population
REASONS = {
    True: "the agents' readings have like units",
    "per_agent": "the agents' readings have unlike units",
    "precise": "a reading is small beside its offset",
}


class Ranges:
    """Each agent's least and most of each feature in random play, and how often it changed."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._agents = min(spec.size, max(MOST_WATCHED // max(spec.obs_size, 1), 2))
        self._last = torch.full((self._agents, spec.obs_size), torch.nan, dtype=torch.float64)
        self._low, self._high = self._last, self._last
        self._changes = torch.zeros_like(self._last)

    def add(self, obs: Tensor, acting: Tensor) -> None:
        """`obs` [N, O] count for the `acting` [N]."""
        seen = torch.where(acting[: self._agents, None], obs[: self._agents], self._last)
        self._changes += (seen - self._last).abs() > 0
        self._low, self._high, self._last = self._low.fmin(seen), self._high.fmax(seen), seen

    def normalization(
        self, team: EnvSpec, settings: PolicySettings
    ) -> Literal[True, "per_agent", "precise"]:
        """What `normalize_observations: auto` comes to."""
        if settings.encoder == "attention" or settings.images(team.observation_space):
            return True
        rows = [row for agent in team.agents if (row := self._spec.index[agent]) < self._agents]
        low, high, changes = (it[rows] for it in (self._low, self._high, self._changes))
        declared = [_bounds(it, team.obs_size) for it in dict.fromkeys(team.observation_codecs)]
        lowest, highest = torch.stack(declared, 1)
        if _too_fine(low, high) or _too_fine(lowest, highest):
            return "precise"
        if _unlike(lowest, highest, UNLIKE) or _unlike(low, high, PLAINLY_UNLIKE):
            return "per_agent"
        # Statistics for each agent tie a policy to its team, as ids and unshared weights do.
        tied = settings.agent_id or not settings.share_weights
        trusted = torch.where(changes >= FEWEST_CHANGES, low, torch.nan)
        return "per_agent" if tied and _unlike(trusted, high, UNLIKE) else True


def _bounds(codec: ObservationCodec, size: int) -> Tensor:
    """[2, size] a space's least and most, and NaN where it has none."""
    parts = [
        np.stack([leaf.low.ravel(), leaf.high.ravel()]).astype(np.float64)
        if isinstance(leaf, spaces.Box)
        else np.tile([[0.0], [1.0]], spaces.flatdim(leaf))
        for leaf in leaves(codec.space)
    ]
    bounds = torch.from_numpy(np.hstack([*parts, np.full((2, size - codec.size), np.nan)]))
    return torch.where(bounds.abs() < 1e18, bounds, torch.nan)


def _too_fine(low: Tensor, high: Tensor) -> bool:
    """A feature that has not changed yet is taken to move in steps of 1."""
    width, size = high - low, torch.maximum(low.abs(), high.abs())
    return bool((torch.where(width > 0, width, 1) < FINEST * size).any())


def _unlike(low: Tensor, high: Tensor, times: float) -> bool:
    """Whether some agent's range [N, O] of a feature is a small part of all the agents'."""
    varies = high > low
    if not varies.any():
        return False
    together = high.where(varies, -torch.inf).amax(0) - low.where(varies, torch.inf).amin(0)
    return bool((varies & (together > times * (high - low))).any())
