"""How much each episode of a dataset is imitated: more, the better it went."""

from collections.abc import Sequence

import numpy as np

from marl_rllib.envs.spaces.numbers import Array

GOOD_FROM = 0.75  # the quantile of returns from which episodes count alike


def merits(returns: Array, usual: Array, agents: Sequence[int], focus: float) -> Array:
    """[episodes] for the team of `agents`, given `returns` and the dataset's `usual`, by agent.

    Their mean over the dataset is about 1.
    """
    rounding = 1e-5 * abs(usual[:, agents]).mean()
    own, usual = (each[:, agents].mean(1) for each in (returns, usual))
    good, spread = np.quantile(usual, GOOD_FROM), usual.std()
    if spread <= rounding:  # as when the agents' returns cancel
        return np.ones(len(own), np.float32)

    def weights(values: Array) -> Array:
        weights: Array = np.exp(focus * (values - good).clip(max=0) / spread)
        return weights

    return np.asarray(weights(own) / weights(usual).mean(), np.float32)
