"""Comparing the scores of evaluations, which may cut episodes short or break a limit on costs."""

from typing import NamedTuple

from marl_rllib.runs.trial import Row

SCORE = "evaluation/return/mean"
CUT_FRACTION, OVER_LIMIT = "evaluation/cut_fraction", "evaluation/over_limit"
_PENALTY = 1e9  # beyond any score, and small enough to keep cut scores apart


class Score(NamedTuple):
    value: float
    cut: bool
    over: float = 0.0  # the share by which a cost was over its limit

    @classmethod
    def of(cls, row: Row, metric: str) -> "Score":
        evaluated = metric.startswith("evaluation/")
        cut = evaluated and metric != CUT_FRACTION and CUT_FRACTION in row
        return cls(row[metric], cut, row.get(OVER_LIMIT if evaluated else "over_limit", 0.0))

    def beats(self, other: "Score") -> bool:
        """Of returns, where a tie counts as a win. Being less far over a limit counts first.

        A whole one beats one that is cut, except in a task of survival: there the policy whose
        episodes have to be cut has already earned more than a positive return that is whole.
        """
        if self.over != other.over:
            return self.over < other.over
        if self.cut == other.cut:
            return self.value >= other.value
        whole, cut = (other, self) if self.cut else (self, other)
        return self.cut == (0 < whole.value < cut.value)


def standing(score: Score, metric: str, mode: str, best_whole: float | None = None) -> float:
    """One number to sort by, in the metric's direction, with a penalty for being over or cut.

    A cut return is spared if it beats the `best_whole` one or, where that is unknown, is positive.
    """
    if score.over:
        return (-1 if mode == "max" else 1) * _PENALTY * (2 + score.over)
    if not score.cut:
        return score.value
    if mode == "max" and metric.startswith("evaluation/return/"):
        if best_whole is None and score.value > 0:
            return score.value
        if best_whole is not None and score.beats(Score(best_whole, False)):
            return score.value
    return score.value - _PENALTY if mode == "max" else score.value + _PENALTY
