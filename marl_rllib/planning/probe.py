"""A short spell of random play, with a fixed seed, to learn what a spec cannot say."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.games.game import Episodes, Game
from marl_rllib.games.stepper import traceable
from marl_rllib.planning.rivalry import Pay
from marl_rllib.planning.units import Ranges
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.weightless import (
    RandomPolicy,
)

PROBE_STEPS = 200
MANY_VALUES = 2**19  # in one step's observations


@dataclass(frozen=True)
class Probe:
    episode_steps: int | None  # the longest episode seen; None if none ended
    time_limit: int | None  # the same, but None unless an episode was truncated
    reward: Tensor  # [steps, N]
    seen: Tensor  # [steps, N] a checksum of each observation
    longest_wait: int  # the most steps between one agent's turns
    episodes: Episodes
    masked: bool  # whether an action was ever illegal
    numbers: tuple[str, ...]  # the keys of those in the infos
    paid_late: Tensor  # [N] whether each was paid while out of play
    acted: Tensor  # [N] whether each ever had to
    ranges: Ranges
    state_is_joined: bool  # it was the agents' observations side by side, throughout

    @property
    def only_length(self) -> int | None:
        """The episodes', if they all had the same."""
        lengths = self.episodes.lengths.unique().tolist()
        return int(lengths[0]) if len(lengths) == 1 else None

    @property
    def pay(self) -> Pay:
        return Pay(self.reward, self.episodes.returns)


def checksum(obs: Tensor) -> Tensor:
    """[N] from observations [N, O]."""
    return obs.double() @ _weights(obs.shape[-1])


@cache
def _weights(size: int) -> Tensor:
    return torch.rand(size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def random_policy(env: BatchedEnv) -> JointPolicy:
    generator = torch.Generator().manual_seed(0)
    return JointPolicy(env.spec, {"all": RandomPolicy(env.spec)}, 1, generator)


def random_game(env: BatchedEnv, seed: int, max_steps: int | None = None) -> Game:
    return Game(env, random_policy(env), seed, max_steps, precise=True)


def _numbers_met(game: Game) -> tuple[str, ...]:
    """A Python environment's steps hold every name that was asked for, met or not."""
    env = game.env
    return tuple(
        dict.fromkeys([*env.inspect().numbers, *(() if env.in_python else game.info.read())])
    )


def numbers_given(env: BatchedEnv, steps: int = 8) -> tuple[str, ...]:
    """The keys of those in the infos of its first few steps."""
    env.adjust(inspecting=True)
    env.with_state = False
    policy = JointPolicy(env.spec, {"all": RandomPolicy(env.spec)}, env.copies, torch.Generator())
    game = Game(env, policy, seed=0)
    for _ in range(steps):
        game.step(explore=True)
    env.adjust(inspecting=False)
    return _numbers_met(game)


def probe(
    env: BatchedEnv,
    steps: int = PROBE_STEPS,
    enough: Callable[[int, list[Tensor]], bool] = lambda episodes, rewards: False,
    seed: int = 0,
) -> Probe:
    """Plays one copy for `steps` steps, or until the episodes and rewards so far are `enough`."""
    env.adjust(inspecting=True)
    game = random_game(env, seed)
    if (built_in := traceable(env)) and env.spec.size * env.spec.obs_size > MANY_VALUES:
        steps = min(steps, built_in.length)  # one episode tells all
    paid_late = torch.zeros(env.spec.size, dtype=torch.bool)
    rewards: list[Tensor] = []
    seen: list[Tensor] = []
    truncated, masked, ended = False, False, 0
    waited, longest_wait = torch.zeros(env.spec.size, dtype=torch.long), 0
    acted, ranges = torch.zeros(env.spec.size, dtype=torch.bool), Ranges(env.spec)
    state_is_joined, slots = True, env.spec.action_slots()
    while len(rewards) < steps and not enough(ended, rewards):
        move = game.step(explore=True)
        rewards.append(move.reward[0])
        seen.append(checksum(move.after["all"].obs[0]))
        truncated |= bool(move.truncated)
        ended += bool(move.terminated | move.truncated)
        before = move.before["all"]
        state_is_joined = state_is_joined and before.state.equal(before.obs.flatten(1))
        acted |= before.acting[0]
        ranges.add(before.obs[0], before.acting[0])
        paid_late |= (move.reward[0] != 0) & ~(before.in_play | move.after["all"].in_play)[0]
        masked |= bool((before.legal[0] != slots)[before.acting[0]].any())
        if (waiting := move.after["all"].waiting) is not None:
            waited = (waited + 1) * waiting[0] * ~move.truncated
            longest_wait = max(longest_wait, int(waited.max()))
    episodes = game.finished()
    lengths = episodes.lengths.tolist()
    longest = max(*lengths, len(rewards) - sum(lengths)) if lengths else None
    limit = longest if truncated else None
    return Probe(
        longest,
        limit,
        torch.stack(rewards),
        torch.stack(seen),
        longest_wait,
        episodes,
        masked,
        _numbers_met(game),
        paid_late,
        acted,
        ranges,
        state_is_joined,
    )
