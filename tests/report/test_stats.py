"""Each statistic against SciPy, a worked example, or a plain loop over every resample."""

import itertools

import numpy as np
import pytest
from scipy import stats as reference

from marl_rllib.report import stats

RANDOM = np.random.default_rng(5)
FIRST = [RANDOM.normal(task, 1, 10) for task in (0, 1, 3)]
SECOND = [RANDOM.normal(task - 0.5, 1, 10) for task in (0, 1, 3)]


def trimmed(*tasks, axis=-1):
    return reference.trim_mean(np.concatenate(tasks, axis), 0.25, axis)


def averaged(*tasks, axis=-1):
    return np.mean([task.mean(axis) for task in tasks], 0)


def beats(*tasks, axis=-1):
    pairs = zip(tasks[:3], tasks[3:], strict=True)
    return np.mean([(a[..., None] > b[..., None, :]).mean((-1, -2)) for a, b in pairs], 0)


@pytest.mark.parametrize("seeds", range(1, 10))
def test_the_iqm_is_scipys_trimmed_mean(seeds):
    scores = [task[:seeds] for task in FIRST]
    assert stats.iqm(scores).value == pytest.approx(trimmed(*scores))
    assert stats.iqm(scores[:1]).value == pytest.approx(trimmed(scores[0]))


def test_tasks_weigh_the_same_whatever_their_seeds():
    scores = [np.array([0.0, 2]), np.array([1.0, 3, 5, 7, 9, 11])]
    assert stats.mean(scores).value == pytest.approx(3.5)
    assert stats.iqm(scores).value == pytest.approx(trimmed(np.repeat(scores[0], 3), scores[1]))


@pytest.mark.parametrize(
    ("found", "statistic", "samples"),
    [
        (lambda: stats.mean(FIRST), averaged, FIRST),
        (lambda: stats.iqm(FIRST), trimmed, FIRST),
        (lambda: stats.improvement(FIRST, SECOND), beats, FIRST + SECOND),
    ],
)
def test_intervals_are_scipys_stratified_bootstrap(found, statistic, samples):
    low, high = reference.bootstrap(
        samples, statistic, method="percentile", random_state=np.random.default_rng(0)
    ).confidence_interval
    assert found() == pytest.approx((statistic(*samples), low, high), abs=0.025 * (high - low))


def test_an_interval_is_that_of_every_possible_resample():
    seeds = np.array([1.0, 2, 4, 8, 30])
    means = [sum(drawn) / 5 for drawn in itertools.product(seeds, repeat=5)]
    _, low, high = stats.mean([seeds])
    assert np.percentile(means, 2) <= low <= np.percentile(means, 3)
    assert np.percentile(means, 97) <= high <= np.percentile(means, 98)


def test_seeds_are_resampled_within_their_task():
    assert stats.mean([np.zeros(4), np.ones(4)]) == pytest.approx((0.5, 0.5, 0.5))


def test_improvement_is_mann_whitneys_u_with_ties_as_halves():
    ours, theirs = np.array([1.0, 2, 2, 5]), np.array([2.0, 2, 0])
    u = reference.mannwhitneyu(ours, theirs).statistic
    assert stats.improvement([ours], [theirs]).value == pytest.approx(u / 12) == 8 / 12


def test_a_profile_counts_trials_strictly_above():
    scores = [np.array([0, 0.5, 1]), np.array([0.5, 0.5, 0.75])]
    band = stats.profile(scores, np.array([-1, 0, 0.5, 0.8, 1]))
    assert band.value == pytest.approx([1, 5 / 6, 2 / 6, 1 / 6, 0])
    assert (band.low[3], band.high[3]) == pytest.approx((0, 0.5))  # 3 of 3 draws has chance 1/27


def test_two_seeds_give_no_interval():
    two, three = np.array([1.0, 2]), np.array([1.0, 2, 3])
    assert stats.mean([three, two]) == (1.75, None, None)
    assert stats.improvement([three], [two]).low is None
    assert stats.mean([three]) == pytest.approx((2, 1, 3))


def test_normalising_spans_all_methods():
    first, second = stats.normalized([np.array([-10.0, -6]), np.array([-2.0])])
    assert (list(first), list(second)) == ([0, 0.5], [1])
    assert list(stats.normalized([np.array([3.0, 3])])[0]) == [0.5, 0.5]
