"""Scoring policies on whole episodes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import Act, TeamPolicy
from marl_rllib.seeds import derive, generator, seeded_globals
from marl_rllib.training.game import Episodes, Game

LEAST_STRIDE = 16


def play_episodes(
    env: BatchedEnv,
    policies: Mapping[str, TeamPolicy],
    episodes: int,
    *,
    seed: int,
    max_steps: int,
    explore: bool = False,
    acts: Mapping[str, Act] | None = None,
    steps: int = 0,
) -> Episodes:
    """Each copy plays a fixed share: taking the first to finish would favour short episodes.

    With `steps`, it plays so many over all copies instead, and gives the episodes that ended.
    """
    env.with_state = False
    drawing = generator(env.device, seed, "actions")
    policy = JointPolicy(env.spec, policies, env.copies, drawing, acts)
    owed = episodes // env.copies + (torch.arange(env.copies) < episodes % env.copies)
    kept, played = [], 0
    with seeded_globals(seed, "globals"):
        game = Game(env, policy, derive(seed, "episodes"), max_steps)
        if steps:
            for _ in range(steps // env.copies):
                game.step(explore)
            return game.finished()
        while owed.any():
            # Asking what has ended makes a GPU stall, and costs more than some steps too many.
            stride = 1 if env.device.type == "cpu" else max(LEAST_STRIDE, played // 4)
            for _ in range(stride):
                game.step(explore)
            played += stride
            if len(ended := game.finished()):
                kept.append(ended.where(_earlier(ended.copy) < owed[ended.copy]))
                owed -= kept[-1].copy.bincount(minlength=env.copies)
    return Episodes.join(kept)


def _earlier(copies: Tensor) -> Tensor:
    """For each entry, how often its value comes before it."""
    ordered, order = copies.sort(stable=True)
    earlier = torch.arange(len(copies)) - torch.searchsorted(ordered, ordered)
    return earlier.scatter(0, order, earlier)
