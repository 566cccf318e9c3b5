"""Scoring policies on whole episodes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.games.game import Episodes, Game
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import Act, TeamPolicy
from marl_rllib.seeds import derive, generator, seeded_globals

LEAST_STRIDE = 16
# The steps spent on finding out whether episodes end at all: a tenth of the run, within these.
LEAST_PATIENCE, MOST_PATIENCE = 10_000, 100_000


class Evaluator:
    """A trial's evaluations. By default, they cut only episodes that seem endless."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._max_steps = plan, plan.max_episode_steps
        self._may_grow = plan.finds_episode_steps and not plan.evaluation_steps

    def play(
        self, env: BatchedEnv, policies: Mapping[str, TeamPolicy], acts: Mapping[str, Act]
    ) -> Episodes:
        """From the same starts each time."""
        plan, seed = self._plan, derive(self._plan.seed, "evaluation")
        while True:
            episodes = play_episodes(
                env,
                policies,
                plan.evaluation_episodes or 10,
                seed=seed,
                max_steps=self._max_steps,
                explore=plan.evaluation_samples,
                acts=acts,
                steps=plan.evaluation_steps,
            )
            if not (self._may_grow and episodes.cut.any()):
                return episodes
            length = _steps_of_a_long_episode(
                env,
                policies,
                seed=seed,
                longer_than=self._max_steps,
                most_steps=min(max(plan.steps // 10, LEAST_PATIENCE), MOST_PATIENCE),
                explore=plan.evaluation_samples,
                acts=acts,
            )
            if length is None:
                self._may_grow = False
                return episodes
            self._max_steps = 2 * length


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


def _steps_of_a_long_episode(
    env: BatchedEnv,
    policies: Mapping[str, TeamPolicy],
    *,
    seed: int,
    longer_than: int,
    most_steps: int,
    explore: bool,
    acts: Mapping[str, Act],
) -> int | None:
    """The length of the first such episode to end within `most_steps` steps, if one does."""
    drawing = generator(env.device, seed, "actions")
    policy = JointPolicy(env.spec, policies, env.copies, drawing, acts)
    first_copy = torch.arange(env.copies, device=env.device) == 0 if env.can_pause else None
    with seeded_globals(seed, "globals"):
        game = Game(env, policy, derive(seed, "episodes"))
        for _ in range(most_steps // LEAST_STRIDE):
            for _ in range(LEAST_STRIDE):
                game.step(explore, first_copy)
            if (longest := max(game.finished().lengths.tolist(), default=0)) > longer_than:
                return int(longest)
    return None


def _earlier(copies: Tensor) -> Tensor:
    """For each entry, how often its value comes before it."""
    ordered, order = copies.sort(stable=True)
    earlier = torch.arange(len(copies)) - torch.searchsorted(ordered, ordered)
    return earlier.scatter(0, order, earlier)
