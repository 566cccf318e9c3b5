"""Returns in turn-based play, against a plain loop over each agent's decisions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_rllib import InputError
from marl_rllib.data.returns import Transitions, by_turns, lambda_returns, n_step_returns
from tests.support.making import rig


@given(st.lists(st.booleans(), min_size=2, max_size=12), st.data())
def test_a_return_runs_from_a_decision_to_the_next(turns, data):
    length = len(turns) - 1
    first = data.draw(st.integers(0, length - 1))
    stop = data.draw(st.integers(first + 1, length))
    reward, value = torch.randn(2, length, generator=torch.Generator().manual_seed(0)).tolist()

    def returns(time, lam, n):
        """None if the next decision does not come within the valid steps."""
        following = next((t for t in range(time + 1, stop + 1) if turns[t]), None)
        if following is None or following <= first:
            return None
        later = returns(following, lam, n - 1) if n > 1 else None
        guess = value[following - 1]
        blend = guess if later is None else (1 - lam) * guess + lam * later
        return sum(reward[time:following]) + 0.9 * blend

    def column(values):
        return torch.tensor(values).view(1, -1, 1)

    valid = column([first <= t < stop for t in range(length)])
    plain = Transitions(column(reward), column([0.9] * length), valid)
    steps = by_turns(plain, column(turns[:-1]), ~column(turns[1:]))
    for found, lam, n in (
        (lambda_returns(steps, column(value), 0.6), 0.6, 99),
        (lambda_returns(steps, column(value), 0), 0, 99),
        (n_step_returns(steps, column(value), 2), 1, 2),
    ):
        expected = [returns(t, lam, n) if turns[t] else None for t in range(length)]
        assert steps.mask.flatten().tolist() == [each is not None for each in expected]
        known = [each for each in expected if each is not None]
        assert found[steps.mask].tolist() == pytest.approx(known, abs=1e-5)


@pytest.mark.parametrize("size", [4, 3])
def test_each_decision_is_learnt_from_once_wherever_rows_are_cut(size):
    trial = {"resources": {"envs": 1}, "rollout": {"steps": 5}}
    made = rig("mfq", "batched/ising", {"size": size, "max_cycles": 15}, trial)
    batches = [made.batch() for _ in range(6)]  # two whole episodes
    counted = sum(made.method.agent_transitions(each).mask.sum((0, 1)) for each in batches)
    assert counted.equal(sum(each.acted.sum((0, 1)) for each in batches))
    assert counted.min() >= 10


def test_rows_too_short_to_hold_a_wait_are_refused():
    with pytest.raises(InputError, match="should be at least 2"):
        rig("mfq", "batched/ising", {"size": 3}, {"rollout": {"steps": 1}})


def test_a_decision_in_the_prefix_is_judged_by_the_action_taken():
    trial = {"rollout": {"steps": 4}}
    made = rig("ia2c", "batched/ising", {"size": 4}, trial, critic_input="state_action")
    method, (_, batch) = made.method, (made.batch(), made.batch())
    counted = method.transitions(batch).mask
    assert (counted & ~batch.valid[..., None]).any()
    judged = method.joint_actions(batch, method.policy.unroll(batch))[:, :-1]
    assert judged[counted].equal(method.policy.taken(batch)[counted])


@torch.no_grad()
def test_at_a_time_limit_a_team_bootstraps_from_those_whose_turn_it_is():
    settings = {"gamma": 0.9, "td_lambda": 0, "normalize_rewards": False}
    made = rig("vdn", "batched/ising", {"size": 4, "max_cycles": 6}, **settings)
    batch = made.batch()
    _, next_q = made.method.utilities(batch)
    expected = batch.reward[0, 5].mean() + 0.9 * next_q[0, 5][batch.acting[0, 0]].sum()
    assert made.method.loss(batch).targets[0, 5, 0] == pytest.approx(float(expected), rel=1e-5)
