"""Limits on costs: the multiplier, the losses, and learning within a limit."""

import math

import pytest
import torch

from marl_rllib import InputError
from marl_rllib.algorithms.costs import Multiplier
from marl_rllib.algorithms.registry import method_class
from marl_rllib.rllib.checkpoint import capture, restore
from tests.support.making import (
    VARIANTS,
    config,
    finish,
    fix_noise,
    rig,
    same,
    shake,
    stretches,
    weights,
)
from tests.support.roads import Road

LIMITED = {"constraints": {"cost": 4}}
KEEPING = [each for each in VARIANTS if method_class(each[0]).keeps_limits]


def limited(algorithm, continuous=False, weight=0.0, **settings):
    made = rig(algorithm, Road, {"continuous": continuous}, LIMITED, gamma=0.9, **settings)
    batch = made.batch()
    made.method.observe(batch)
    (cost,) = made.method.costs
    cost.observe(batch, 10, 0.01)
    cost.multiplier.weight.fill_(weight)
    shake(made.method)
    return made.method, cost, batch


def test_the_multiplier_follows_a_plain_pid_controller():
    multiplier, quick, slow, integral = Multiplier(limit=10), 8, 8, 0
    for cost in (20, 50, 9, 9, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 12):
        multiplier.follow(torch.tensor(float(cost)), share=0.0025)
        quick, slow = quick + (cost - quick) / 2, slow + (cost - slow) / 8
        error, earlier = (min(max(each / 8 - 1, -1), 2) for each in (quick, slow))
        integral = max(integral + 60 * 0.0025 * error, 0)
        output = max(integral + 1.5 * error + 0.5 * max(error - earlier, 0), 0)
        assert float(multiplier.weight) == pytest.approx(0.02 * math.expm1(output), abs=1e-6)


@torch.no_grad()
def test_a_policy_gradients_advantage_is_the_rewards_less_the_costs():
    method, cost, batch = limited("mappo", td_lambda=0.5, normalize_advantages=False)
    state = {name: each.clone() for name, each in method.state_dict().items()}
    plain = method.prepare(batch).prepared["advantage"]
    method.load_state_dict(state)
    cost.multiplier.weight.fill_(3)
    values = cost.critic(method.state_normalizer(batch.state).unsqueeze(2), None, batch.alive)
    prepared, size = method.prepare(batch), batch.action.float().mean(-1).square().mean().sqrt()
    errors = []
    for row, times in stretches(batch):
        following = ahead = values[row, times[-1] + 1].item()
        for time in reversed(times):
            paid = batch.action[row, time].float().mean() / size
            ahead = float(paid + 0.9 * (0.5 * following + 0.5 * ahead))
            following = values[row, time].item()
            wanted = (plain[row, time].item() - 3 * (ahead - following)) / 4
            assert prepared.prepared["advantage"][row, time].item() == pytest.approx(
                wanted, abs=1e-4
            )
            errors.append((following - cost.value_scaler(torch.tensor(ahead)).item()) ** 2)
    found = method.losses(prepared, ["critic"])["+cost_0"].mean()
    assert float(found) == pytest.approx(sum(errors) / len(errors), rel=1e-4)


@pytest.mark.parametrize("algorithm", ["iddpg", "isac"])
@torch.no_grad()
def test_a_critic_of_actions_learns_the_cost_and_pushes_the_actor(algorithm, monkeypatch):
    fix_noise(monkeypatch)
    own = {"logit_penalty": 0} if algorithm == "iddpg" else {"alpha": 1e-9, "learn_alpha": False}
    method, cost, batch = limited(algorithm, True, weight=3, reward="own", **own)
    prepared, policy = method.prepare(batch), method.policy
    seen, mask = policy.inputs(batch), batch.acted

    def q(critic, frames, action):
        return critic(seen[:, frames], action, batch.alive[:, frames])[..., 0]

    now, after = slice(-1), slice(1, None)
    paid = ((batch.action[..., 0].clamp(-1, 1) + 1) / 2).square()
    ahead = q(method.target["cost_0"], after, method.next_actions(batch))
    target = paid / paid.mean(-1).square().mean().sqrt() + 0.9 * ahead
    found = method.losses(prepared, ["critic", "actor"])
    error = (q(cost.critic, now, batch.action) - target).square()[mask].mean()
    assert float(found["+cost_0"].mean()) == pytest.approx(float(error), rel=1e-4)
    output, legal = policy.unroll(batch)[:, now], batch.legal[:, now]
    action = (
        policy.head.best(output, legal)
        if algorithm == "iddpg"
        else policy.head.sample(output, legal, None)
    )
    value = torch.stack([q(each, now, action) for each in method.critics]).amin(0)
    wanted = -((value - 3 * q(cost.critic, now, action)) / 4)[mask].mean()
    assert float(found["actor"].mean()) == pytest.approx(float(wanted), rel=1e-4)


@pytest.mark.parametrize(("algorithm", "continuous"), KEEPING)
def test_the_costs_units_change_nothing_and_its_critic_learns(algorithm, continuous):
    def trained(unit):
        trial = {"constraints": {"cost": unit / 2}, "steps": 150}
        made = rig(
            algorithm,
            Road,
            {"continuous": continuous, "unit": unit},
            trial,
            batch_steps=40,
            **clock,
        )
        before = next(made.method.costs.parameters()).clone()
        made.train()
        assert not before.equal(next(made.method.costs.parameters()))
        return made.method.policy.state_dict(), made.method.costs[0].multiplier.weight

    replays = "steps_per_update" in method_class(algorithm).Settings.model_fields
    clock = {"steps_per_update": 25} if replays else {"epochs": 1, "minibatches": 1}
    small, large = trained(1), trained(1024)
    assert small[1] > 0
    torch.testing.assert_close(small, large, rtol=1e-3, atol=1e-4)


SLOW_CASES = [
    ("mappo", True),
    ("coma", False),
    ("maddpg", True),
    ("masac", False),
    ("facmac", True),
]


@pytest.mark.parametrize(
    ("algorithm", "continuous"),
    [("ippo", False), *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW_CASES)],
)
def test_it_learns_to_spend_its_budget_where_that_pays(build, algorithm, continuous):
    made = config(
        algorithm, Road, {"continuous": continuous}, steps="40k", hidden=[32], critic_hidden=[32]
    )
    result = finish(build(made.constraints({"cost": 4}).evaluation(every="40k", episodes=500)))
    assert result["evaluation/cost/cost"] <= 4 and "evaluation/over_limit" not in result
    assert result["evaluation/return/mean"] > 2.4 and result["loss/team/multiplier/cost"] > 0


def test_a_resume_keeps_the_multiplier(build):
    made = config("mappo", Road, steps=600, hidden=[8], batch_steps=50, epochs=1)
    made.constraints({"cost": 1}).env_runners(envs=5, rollout_fragment_length=7)
    whole, resumed = build(made), build(made)
    while whole.env_steps < 200:
        whole.train()
    restore(resumed, capture(whole, replay=True))
    last, again = finish(whole), finish(resumed)
    assert same(weights(whole), weights(resumed)) and last["cost/cost"] == again["cost/cost"]
    assert last["over_limit"] == pytest.approx(last["cost/cost"] - 1)


@pytest.mark.slow
def test_two_learners_and_two_runners_share_one_multiplier(build):
    made = config("mappo", Road, steps=600, hidden=[8], batch_steps=80).constraints({"cost": 1})
    finish(trained := build(made.env_runners(num_env_runners=2, envs=4).learners(num_learners=2)))
    first, second = trained.learners.each(lambda it: it.report()[0]["team"]["multiplier/cost"])
    assert first == second > 0


@pytest.mark.parametrize(
    ("algorithm", "limits", "message"),
    [
        ("qmix", {"cost": 1}, "qmix cannot keep to a limit. These can: .*mappo"),
        ("mappo", {"costs": 1}, "never met 'costs' in the infos. Did you mean 'cost'"),
        ("mappo", {"cost": -1}, "constraints.cost: should be greater than or equal to 0"),
    ],
)
def test_a_limit_that_could_not_be_kept_is_refused(algorithm, limits, message):
    with pytest.raises(InputError, match=message):
        rig(algorithm, Road, trial={"constraints": limits})
