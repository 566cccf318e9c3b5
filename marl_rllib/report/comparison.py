"""Methods' scores side by side, on one task or across several."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from marl_rllib.report import stats
from marl_rllib.report.stats import Estimate, Scores
from marl_rllib.report.tasks import Task

MOST_COMPARED = 14
ALL_TASKS = "all tasks"


@dataclass(frozen=True)
class Comparison:
    name: str
    scores: dict[str, Scores]  # by method, the best first
    sign: int = 1  # -1 if lower is better

    @classmethod
    def within(cls, task: Task) -> "Comparison":
        return cls(task.name, {method.name: [method.scores] for method in task.ranked}, task.sign)

    @classmethod
    def across(cls, tasks: Sequence[Task]) -> "Comparison":
        """Normalised scores of the methods that have one on every task."""
        scaled = []
        for task in tasks:
            scores = stats.normalized([task.sign * method.scores for method in task.ranked])
            scaled.append({it.name: each for it, each in zip(task.ranked, scores, strict=True)})
        common = [name for name in scaled[0] if all(name in each for each in scaled)]
        common.sort(key=lambda name: -sum(each[name].mean() for each in scaled))
        return cls(ALL_TASKS, {name: [each[name] for each in scaled] for name in common})

    @cached_property
    def means(self) -> dict[str, Estimate]:
        return {name: stats.mean(scores) for name, scores in self.scores.items()}

    @cached_property
    def iqms(self) -> dict[str, Estimate]:
        return {name: stats.iqm(scores) for name, scores in self.scores.items()}

    @property
    def leaders(self) -> list[str]:
        """As many methods as one figure can tell apart."""
        return list(self.scores)[: MOST_COMPARED if len(self.scores) <= MOST_COMPARED else 8]

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """For each pair of leaders, in both orders."""
        found = {}
        for first, second in combinations(self.leaders, 2):
            pair = (first, second)[:: self.sign]
            value, low, high = stats.improvement(*(self.scores[name] for name in pair))
            bounds = () if low is None or high is None else (1 - high, 1 - low)
            found[first, second] = Estimate(value, low, high)
            found[second, first] = Estimate(1 - value, *bounds)
        return found
