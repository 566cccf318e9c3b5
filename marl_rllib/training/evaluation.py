"""Scoring policies on whole episodes."""

from collections.abc import Mapping

import torch

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import Act, TeamPolicy
from marl_rllib.seeds import derive, generator, seeded_globals
from marl_rllib.training.game import Episodes, Game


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
    kept = []
    with seeded_globals(seed, "globals"):
        game = Game(env, policy, derive(seed, "episodes"), max_steps)
        if steps:
            for _ in range(steps // env.copies):
                game.step(explore)
            return game.finished()
        while owed.any():
            game.step(explore)
            if len(ended := game.finished()):
                kept.append(ended.where(owed[ended.copy] > 0))
                owed[kept[-1].copy] -= 1
    return Episodes.join(kept)
