"""Comparing the scores of evaluations, some of which cut episodes short."""

from typing import NamedTuple

from marl_rllib.runs.trial import Row

CUT_FRACTION = "evaluation/cut_fraction"
_PENALTY = 1e9  # beyond any score, and small enough to keep cut scores apart


class Score(NamedTuple):
    value: float
    cut: bool

    def beats(self, other: "Score") -> bool:
        """Of returns, where a tie counts as a win. A whole one beats one that is cut.

        The exception is a task of survival: there the policy whose episodes have to be cut has
        already earned more than a positive return that is whole.
        """
        if self.cut == other.cut:
            return self.value >= other.value
        whole, cut = (other, self) if self.cut else (self, other)
        return self.cut == (0 < whole.value < cut.value)


def is_cut(row: Row, metric: str) -> bool:
    """Whether the row's `metric` comes from an evaluation that cut some episodes short."""
    return metric.startswith("evaluation/") and metric != CUT_FRACTION and CUT_FRACTION in row


def standing(score: Score, metric: str, mode: str, best_whole: float | None = None) -> float:
    """One number to sort by, in the metric's direction, with a penalty for being cut.

    A return is spared if it beats the `best_whole` one or, where that is unknown, is positive.
    """
    if not score.cut:
        return score.value
    if mode == "max" and metric.startswith("evaluation/return/"):
        if best_whole is None and score.value > 0:
            return score.value
        if best_whole is not None and score.beats(Score(best_whole, False)):
            return score.value
    return score.value - _PENALTY if mode == "max" else score.value + _PENALTY
