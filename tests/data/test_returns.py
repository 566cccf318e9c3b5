import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_rllib.data.masked import greedy, masked_mean
from marl_rllib.data.returns import Transitions, lambda_returns, n_step_returns


def row(*values):
    return torch.tensor(values).view(1, -1, 1)


def test_lambda_return_by_hand():
    steps = Transitions(row(1.0, 2.0, 3.0), row(0.5, 0.5, 0.5), row(True, True, True))
    # G2 = 3 + .5·30; G1 = 2 + .5(.75·20 + .25·18); G0 = 1 + .5(.75·10 + .25·11.75)
    returns = lambda_returns(steps, row(10.0, 20.0, 30.0), lam=0.25)
    assert returns.flatten().tolist() == [6.21875, 11.75, 18.0]


def test_a_row_bootstraps_in_full_at_its_own_last_step():
    steps = Transitions(row(1.0, 2.0, 99.0), row(0.5, 0.5, 0.5), row(True, True, False))
    returns = lambda_returns(steps, row(10.0, 20.0, 99.0), lam=1.0)
    assert returns.flatten().tolist()[:2] == [7.0, 12.0]


@given(st.integers(1, 6), st.floats(0, 1), st.integers(0, 99))
def test_lambda_return_is_the_weighted_mean_of_n_step_returns(length, lam, seed):
    reward, value = torch.randn(2, 1, 8, 1, generator=torch.Generator().manual_seed(seed))
    steps = Transitions(
        reward, torch.full_like(reward, 0.9), torch.arange(8)[:, None][None] < length
    )

    def n_step(n):
        return sum(0.9**k * reward[0, k, 0] for k in range(n)) + 0.9**n * value[0, n - 1, 0]

    expected = sum((1 - lam) * lam ** (n - 1) * n_step(n) for n in range(1, length))
    expected += lam ** (length - 1) * n_step(length)
    assert lambda_returns(steps, value, lam)[0, 0, 0] == pytest.approx(float(expected), abs=1e-5)


def test_a_mean_counts_only_valid_entries():
    values = torch.tensor([[1.0, 3.0], [float("nan"), 50.0]])
    assert masked_mean(values, torch.tensor([[True], [False]])) == 2
    assert masked_mean(values, torch.tensor(False)) == 0


def test_greedy_skips_illegal_actions_however_low_the_legal_ones_are():
    scores = torch.tensor([[5.0, -1e12, -2e12], [1.0, 2.0, 3.0]])
    legal = torch.tensor([[False, True, True], [False, False, False]])
    assert greedy(scores, legal).tolist() == [1, 0]


def test_n_step_returns_by_hand():
    steps = Transitions(
        row(1.0, 2.0, 4.0, 99.0), row(0.5, 0.5, 0.5, 0.5), row(True, True, True, False)
    )
    returns = n_step_returns(steps, row(10.0, 20.0, 40.0, 99.0), n=2)
    assert returns.flatten().tolist()[:3] == [1 + 1 + 5, 2 + 2 + 10, 4 + 20]
