"""How rows get from runners to learners. Between remote ones they never enter the driver."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
import torch

from marl_rllib.data.batch import Batch, join
from marl_rllib.games.game import Episodes
from marl_rllib.rllib.runner import JointEnvRunner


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
class Summary:
    """What the driver needs to know of one runner's collection."""

    episodes: Episodes
    env_steps: int
    row_steps: int
    seconds: float
    lost_episodes: int
    logged: dict[str, Any]  # by callbacks


@dataclass(frozen=True)
class Round:
    """One collection of each runner that is on time, and of any other that has one ready."""

    summaries: list[Summary]
    shares: list[Share]  # by learner

    @classmethod
    def of(cls, summaries: list[Summary], parts: Sequence[Sequence[Any]]) -> "Round":
        longest = max(each.row_steps for each in summaries)
        return cls(summaries, [Share(each, longest) for each in zip(*parts, strict=True)])

    @cached_property
    def episodes(self) -> Episodes:
        return Episodes.join([each.episodes for each in self.summaries])

    @property
    def env_steps(self) -> int:
        return sum(each.env_steps for each in self.summaries)


def sample(
    weights: Any, env_steps: int, last: bool, learners: int, runner: JointEnvRunner
) -> list[Any]:
    """A Summary, and then the rows for each learner."""
    weights = ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
    found = runner.sample(weights=weights, env_steps=env_steps, last=last)
    first = next(iter(found.batches.values()))
    lost, logged = runner.newly_lost_episodes(), runner.get_metrics()
    summary = Summary(found.episodes, found.env_steps, first.steps, found.seconds, lost, logged)
    if learners == 1:
        return [summary, found.batches]
    # All runners' rows are dealt out in turn, as if they had been joined.
    plan, runners = runner.plan, max(runner.config.num_env_runners, 1)
    earlier = range(max(runner.worker_index - 1, 0))
    before = plan.rows_per_collection * sum(len(range(it, plan.copies, runners)) for it in earlier)
    dealt = (before + torch.arange(first.rows)) % learners
    chosen = ((dealt == each).nonzero()[:, 0] for each in range(learners))
    return [summary, *({t: rows.take(it) for t, rows in found.batches.items()} for it in chosen)]
