"""Scoring policies on whole episodes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from threading import Event

import torch
from torch import Tensor

from marl_rllib.envs.controllers.advised import with_controllers
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.games.game import Episodes, Game
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import Act, TeamPolicy
from marl_rllib.policy.weightless import controllers_of
from marl_rllib.seeds import derive, generator, seeded_globals

LEAST_STRIDE = 16


class Cancelled(Exception):
    """Whoever asked for the episodes no longer wants them."""


def new_game(
    env: BatchedEnv,
    policies: Mapping[str, TeamPolicy],
    acts: Mapping[str, Act] | None,
    seed: int,
    max_steps: int | None,
    with_state: bool = False,
    precise: bool = False,
) -> Game:
    env.with_state = with_state
    drawing = generator(env.device, seed, "actions")
    policy = JointPolicy(env.spec, policies, env.copies, drawing, acts)
    advised = with_controllers(env, controllers_of(policies.values()))
    return Game(advised, policy, derive(seed, "episodes"), max_steps, precise)


def globals_for(env: BatchedEnv, seed: int) -> AbstractContextManager[None]:
    """Copies in other processes seed their own, and training may be using ours meanwhile."""
    return nullcontext() if env.in_processes else seeded_globals(seed, "globals")


def _step(game: Game, explore: bool, only: Tensor | None, cancel: Event | None) -> None:
    if cancel and cancel.is_set():
        raise Cancelled
    game.step(explore, only)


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
    cancel: Event | None = None,
) -> Episodes:
    """Each copy plays a fixed share: taking the first to finish would favour short episodes.

    With `steps`, it plays so many over all copies instead, and gives the episodes that ended.
    """
    owed = episodes // env.copies + (torch.arange(env.copies) < episodes % env.copies)
    kept, played = [], 0
    with globals_for(env, seed):
        game = new_game(env, policies, acts, seed, max_steps)
        if steps:
            for _ in range(steps // env.copies):
                _step(game, explore, None, cancel)
            return game.finished()
        while owed.any():
            only = None
            if env.in_python:  # whose steps and resets are too dear to take in vain
                only, game.in_last_episode = owed > 0, owed == 1
            # Asking what has ended makes a GPU stall, and costs more than some steps too many.
            stride = 1 if env.device.type == "cpu" else max(LEAST_STRIDE, played // 4)
            for _ in range(stride):
                _step(game, explore, only, cancel)
            played += stride
            if len(ended := game.finished()):
                kept.append(ended.where(_earlier(ended.copy) < owed[ended.copy]))
                owed -= kept[-1].copy.bincount(minlength=env.copies)
    return Episodes.join(kept)


def steps_of_a_long_episode(
    env: BatchedEnv,
    policies: Mapping[str, TeamPolicy],
    *,
    seed: int,
    longer_than: int,
    most_steps: int,
    explore: bool,
    acts: Mapping[str, Act] | None,
    cancel: Event,
) -> int | None:
    """The length of the first such episode to end within `most_steps` steps, if one does."""
    first_copy = torch.arange(env.copies, device=env.device) == 0 if env.can_pause else None
    with globals_for(env, seed):
        game = new_game(env, policies, acts, seed, None)
        for _ in range(most_steps // LEAST_STRIDE):
            for _ in range(LEAST_STRIDE):
                _step(game, explore, first_copy, cancel)
            if (longest := max(game.finished().lengths.tolist(), default=0)) > longer_than:
                return int(longest)
    return None


def _earlier(copies: Tensor) -> Tensor:
    """For each entry, how often its value comes before it."""
    ordered, order = copies.sort(stable=True)
    earlier = torch.arange(len(copies)) - torch.searchsorted(ordered, ordered)
    return earlier.scatter(0, order, earlier)
