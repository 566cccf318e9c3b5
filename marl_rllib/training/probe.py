"""A short spell of random play, with a fixed seed, to learn what a spec cannot say."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import RandomPolicy
from marl_rllib.training.playing import Game

PROBE_STEPS = 200


@dataclass(frozen=True)
class Probe:
    episode_steps: int | None  # the longest episode seen; None if none ended
    time_limit: int | None  # the same, but None unless an episode was truncated
    reward: Tensor  # [steps, N]
    longest_wait: int  # the most steps between one agent's turns


def probe(env: BatchedEnv, steps: int = PROBE_STEPS) -> Probe:
    """Plays one copy for `steps` steps."""
    generator = torch.Generator().manual_seed(0)
    game = Game(env, JointPolicy(env.spec, {"all": RandomPolicy(env.spec)}, 1, generator), seed=0)
    rewards, truncated = [], False
    waited, longest_wait = torch.zeros(env.spec.size, dtype=torch.long), 0
    for _ in range(steps):
        move = game.step(explore=True)
        rewards.append(move.reward[0])
        truncated |= bool(move.truncated)
        if (waiting := move.after["all"].waiting) is not None:
            waited = (waited + 1) * waiting[0]
            longest_wait = max(longest_wait, int(waited.max()))
    lengths = game.finished().lengths.tolist()
    longest = max(*lengths, steps - sum(lengths)) if lengths else None
    return Probe(longest, longest if truncated else None, torch.stack(rewards), longest_wait)
