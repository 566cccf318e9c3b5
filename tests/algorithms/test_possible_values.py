"""The range that the rewards allow: targets stay within it, and values that leave it are told."""

import warnings

import pytest
import torch
from pettingzoo.classic import tictactoe_v3

from tests.support.making import losses, rig

GAME = "batched/matrix", {"payoff": [[-1, 0], [3, 3]]}
PLAIN = {"gamma": 0.75, "normalize_rewards": False, "reward_scale": 2}


@pytest.mark.parametrize("algorithm", ["qmix", "qplex", "wqmix", "facmac"])
@pytest.mark.parametrize("bias", [-1e4, 1e4])
@torch.no_grad()
def test_a_target_bootstraps_from_no_more_than_the_rewards_allow(algorithm, bias):
    made = rig(algorithm, "batched/simple_spread", td_lambda=0, **PLAIN)
    method, batch = made.method, made.batch()
    method.observe(batch)
    for name, parameter in method.target.named_parameters():
        if name.endswith(("second_bias.2.bias", "of_state.2.bias")):
            parameter[3:6] += bias if algorithm == "qplex" else 0  # its agents' biases
            parameter += 0 if algorithm == "qplex" else bias
    reward = 2 * batch.reward.mean(-1, keepdim=True)
    limit = 0 if bias > 0 else reward.min() / 0.25  # no reward is positive
    torch.testing.assert_close(
        next(iter(losses(method, batch).values())).targets, reward + 0.75 * limit
    )


def test_the_range_holds_nothing_and_all_that_a_turn_earns():
    made = rig("iql", *GAME, {"resources": {"envs": 64}}, **PLAIN)
    made.method.policy.head.exploration.fill_(1)
    made.method.observe(made.batch())
    assert made.method.possible_values() == (-8, 24)
    made = rig("iql", tictactoe_v3.env, trial={"teams": {"both": {"agents": "player*"}}}, **PLAIN)
    batch = made.batch()
    batch.reward[:] = 1  # at its own move, and at the other's
    made.method.observe(batch)
    assert made.method.possible_values() == (0, 16)


def test_weights_that_hold_no_range_leave_the_values_free():
    method = rig("qmix").method
    old = {key: each for key, each in method.state_dict().items() if "reward_range" not in key}
    assert method.start_from(old) == []
    low, high = method.possible_values()
    assert low < -1e15 and high > 1e15


@pytest.mark.parametrize("algorithm", ["iql", "qmix", "pqn", "mappo", "coma", "maddpg", "masac"])
def test_values_that_leave_the_range_are_told_once(algorithm):
    made = rig(algorithm, *GAME, {"steps": 200}, batch_steps=20, **PLAIN)
    with warnings.catch_warnings(action="error"):
        made.train()
        made.updater().metrics()
    with torch.no_grad():
        for parameter in next(iter(made.method.phases())).parameters:
            parameter.abs_().add_(3 if algorithm == "qmix" else 100)
    made.train()
    with pytest.warns(UserWarning, match="values of team 'team' have diverged: they average"):
        made.updater().metrics()
    with warnings.catch_warnings(action="error"):
        made.train()
        made.updater().metrics()


def test_a_policy_alone_brings_no_range():
    method = rig("qmix").method
    method.start_from({f"policy.{key}": it for key, it in method.policy.state_dict().items()})
    assert method.possible_values() == (0, 0)


@torch.no_grad()
def test_rewards_that_a_subclass_adds_widen_the_bounds():
    made = rig("qmix", "batched/simple_spread", td_lambda=0, **PLAIN)
    method, batch = made.method, made.batch()
    method.observe(batch)
    method.target["mixer"].second_bias[-1].bias += 1e4
    batch.reward.fill_(5)
    assert (method.loss(batch).targets == 10 + 0.75 * 40).all()
