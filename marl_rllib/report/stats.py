"""Scores over seeds and tasks, with stratified bootstrap intervals (Agarwal et al., 2021).

A resample is held as the share that each seed has in it, so each statistic is a function of
shares: equal shares give the estimate, and drawn ones its interval.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
FEWEST_SEEDS = 3  # for an interval
Array = NDArray[np.float64]
Scores = Sequence[Array]  # by task, then by seed


class Estimate(NamedTuple):
    """With its 95% interval, unless there are too few seeds."""

    value: float
    low: float | None = None
    high: float | None = None


class Band(NamedTuple):
    """Estimates along an axis."""

    value: Array
    low: Array | None = None
    high: Array | None = None


@lru_cache(maxsize=64)
def _shares(seeds: int, stratum: int) -> Array:
    """[1 + RESAMPLES, seeds] equal shares, and then those of draws with replacement."""
    equal = np.full(seeds, 1 / seeds)
    drawn = np.random.default_rng([seeds, stratum]).multinomial(seeds, equal, RESAMPLES)
    return np.vstack([equal, drawn / seeds])


def _band(values: Array, strata: Scores) -> Band:
    if min(map(len, strata)) < FEWEST_SEEDS:
        return Band(values[0])
    low, high = np.percentile(values[1:], [2.5, 97.5], axis=0)
    return Band(values[0], low, high)


def _estimate(values: Array, strata: Scores) -> Estimate:
    return Estimate(*(float(each) for each in _band(values, strata) if each is not None))


def _means(scores: Scores) -> Array:
    by_task = (_shares(len(each), task) @ each for task, each in enumerate(scores))
    return np.asarray(sum(by_task) / len(scores))


def mean(scores: Scores) -> Estimate:
    """The mean over tasks of the mean over seeds."""
    return _estimate(_means(scores), scores)


def mean_curve(curves: Array) -> Band:
    """`curves` is [seeds, points]."""
    return _band(_means([curves]), [curves])


def iqm(scores: Scores) -> Estimate:
    """The mean without the lowest and the highest quarter, rounded down to whole trials.

    Each task weighs the same, however many seeds it has.
    """
    pooled = np.concatenate(scores)
    order, cut = pooled.argsort(), len(pooled) // 4 / len(pooled)
    shares = np.hstack([_shares(len(each), task) for task, each in enumerate(scores)])
    reached = (shares[:, order].cumsum(1) / len(scores)).clip(cut, 1 - cut)
    kept = np.diff(reached, prepend=cut) / (1 - 2 * cut)
    return _estimate(kept @ pooled[order], scores)


def improvement(first: Scores, second: Scores) -> Estimate:
    """The chance that a seed of `first` beats one of `second` on a random task. A tie is half."""
    chances = []
    for task, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        rows, columns = _shares(len(ours), task), _shares(len(theirs), len(first) + task)
        chances.append((rows @ wins * columns).sum(1))
    return _estimate(np.mean(chances, axis=0).round(12), [*first, *second])


def profile(scores: Scores, thresholds: Array) -> Band:
    """The share of trials that score above each threshold."""
    above = [(each[:, None] > thresholds).astype(float) for each in scores]
    return _band(_means(above), scores)


def normalized(methods: Sequence[Array]) -> list[Array]:
    """One task's scores, from 0 for its worst trial to 1 for its best; 0.5 if all are equal."""
    pooled = np.concatenate(methods)
    low, span = pooled.min(), np.ptp(pooled)
    return [(each - low) / span if span else np.full(len(each), 0.5) for each in methods]
