"""The pure functions, on numbers worked out by hand."""

import math

import pytest
import torch
from torch import tensor

from marl_rllib.data import losses

LEGAL = tensor([True, True, False])


def test_double_q_values_the_best_legal_action_of_the_ranking():
    assert losses.double_q(tensor([9.0, 2, 7]), tensor([0.0, 1, 5]), LEGAL) == 2


@pytest.mark.parametrize(("temperature", "value"), [(1.0, 0.25 * 4 + 0.75 * 8), (0.0, 8)])
def test_boltzmann_value(temperature, value):
    ranking = tensor([0, math.log(3), 9])
    found = losses.boltzmann_value(tensor([4.0, 8, 100]), ranking, LEGAL, tensor(temperature))
    assert found.item() == pytest.approx(value)


def test_the_surrogate_is_clipped_only_where_it_would_gain():
    found = losses.clipped_surrogate(tensor([2, 2, 0.5, 0.5]), tensor([1.0, -1, 1, -1]), 0.25)
    assert found.tolist() == [1.25, -2, 0.5, -0.75]


def test_counterfactual_advantage():
    assert losses.counterfactual_advantage(tensor(8.0), tensor([4.0, 8]), tensor([0.25, 0.75])) == 1


def test_straight_through_is_one_hot_with_a_softmaxs_gradient():
    scores = tensor([0, 2 * math.log(3), 9], requires_grad=True)
    action = losses.straight_through(scores, LEGAL, temperature=2)
    (gradient,) = torch.autograd.grad(action[1], scores)
    assert action.tolist() == [0, 1, 0]
    assert gradient.tolist() == pytest.approx([-3 / 32, 3 / 32, 0])


def test_statistics_see_only_what_the_mask_allows():
    assert losses.standardized(tensor([1.0, 3, 5]), LEGAL).tolist() == pytest.approx([-1, 1, 3])
    explained = losses.explained_variance(tensor([1.0, 3, 99]), tensor([0.0, 4, 5]), LEGAL)
    assert explained.item() == pytest.approx(0.75)
