"""How rows get from runners to learners. Between remote ones they never enter the driver."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import ray
import torch

from marl_rllib.data.batch import Batch, join
from marl_rllib.games.game import Episodes
from marl_rllib.policy.store import Weights
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.rllib.workers import Workers


@dataclass(eq=False)
class Share(Mapping[str, Batch]):
    """A learner's rows of one round, by team. They are fetched where they are first read."""

    parts: Sequence[Any]  # from each runner, or a reference to that
    steps: int  # in the round's longest row, so that all learners' have as many

    @cached_property
    def rows(self) -> dict[str, Batch]:
        parts = self.parts
        if isinstance(parts[0], ray.ObjectRef):
            parts = ray.get(list(parts))
        return {team: join([it[team] for it in parts]).resized(self.steps) for team in parts[0]}

    def __getitem__(self, team: str) -> Batch:
        return self.rows[team]

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Round:
    """One collection of every runner."""

    shares: list[Share]  # by learner
    episodes: Episodes
    env_steps: int


def start_round(
    runners: Workers[JointEnvRunner], learners: int, weights: Weights, env_steps: int
) -> Callable[[], Round]:
    """The function returned waits for it."""
    sent = ray.put(weights) if runners.are_remote else weights
    call = partial(_sample, sent, env_steps, learners)
    wait, parts = runners.start_with_parts(call, learners)

    def finish() -> Round:
        episodes, counts, lengths = zip(*wait(), strict=True)
        shares = [Share(each, max(lengths)) for each in zip(*parts, strict=True)]
        return Round(shares, Episodes.join(episodes), sum(counts))

    return finish


def _sample(weights: Any, env_steps: int, learners: int, runner: JointEnvRunner) -> list[Any]:
    """What the driver needs to know, and then the rows for each learner."""
    weights = ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
    sample = runner.sample(weights=weights, env_steps=env_steps)
    first = next(iter(sample.batches.values()))
    summary = sample.episodes, sample.env_steps, first.steps
    if learners == 1:
        return [summary, sample.batches]
    # All runners' rows are dealt out in turn, as if they had been joined.
    runners, index = max(runner.config.num_env_runners, 1), max(runner.worker_index - 1, 0)
    before = sum(len(range(each, runner.plan.copies, runners)) for each in range(index))
    dealt = (before + torch.arange(first.rows)) % learners
    chosen = ((dealt == each).nonzero()[:, 0] for each in range(learners))
    return [summary, *({t: rows.take(it) for t, rows in sample.batches.items()} for it in chosen)]
