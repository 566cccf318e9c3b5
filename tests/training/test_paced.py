"""Copies in processes, each at its own pace."""

import time
from dataclasses import replace

import pytest
import torch

from marl_rllib.algorithms.registry import method_class
from marl_rllib.data.batch import LOG_PROB
from marl_rllib.data.losses import importance_weights
from marl_rllib.training.paced import deciding
from marl_rllib.training.source import with_log_probs
from marl_rllib.trees import flatten
from tests.support.making import VARIANTS, losses, rig, same, shake
from tests.support.paced import paced_rig

SHORT = {"steps": 400, "rollout": {"steps": 8}}


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("algorithm", "copies", "settings"),
    [
        ("mappo", 4, {"batch_steps": 64, "memory": "gru"}),
        ("qmix", 2, {"batch_steps": 16, "warmup_steps": 0}),
    ],
)
def test_the_weights_do_not_depend_on_the_timing(algorithm, copies, settings):
    def trained(longest_wait):
        kwargs = {"longest_wait": longest_wait}
        with paced_rig(algorithm, kwargs, copies, 2, SHORT, **settings) as (made, _):
            before = {name: each.clone() for name, each in made.method.state_dict().items()}
            torch.manual_seed(0)
            made.train()
            assert not same(before, made.method.state_dict())
            return made.method.state_dict()

    assert same(trained(0), trained(0.004))


def test_a_process_that_decides_for_itself_plays_as_if_it_were_told(monkeypatch):
    def collected(most_bytes):
        monkeypatch.setattr(deciding, "MOST_PICKLED_BYTES", most_bytes)
        with paced_rig("ippo", {}, 3, 2, SHORT, batch_steps=48, memory="gru") as (made, _):
            batches = [made.collector.collect().batches for _ in range(3)]
            assert bool(made.collector._deciders[1][0].pickled) == bool(most_bytes)
            return flatten(batches)[0]

    torch.testing.assert_close(collected(0), collected(2**20), rtol=0, atol=0)


def test_rows_hold_each_step_once_with_the_action_that_earned_its_reward():
    with paced_rig("iql", {"longest_wait": 0.002}, 5, 2, SHORT) as (made, env):
        samples = [made.collector.collect(last=number == 5) for number in range(6)]
        assert env.steps_taken == sum(sample.env_steps for sample in samples)
    for batch in (sample.batches["team"] for sample in samples):
        right = batch.obs[:, :-1].argmax(-1) == batch.action
        assert batch.reward[batch.valid].equal(right[batch.valid].float())
    ends = sum(int((it.batches["team"].terminated).sum()) for it in samples)
    assert ends == sum(len(sample.episodes) for sample in samples) > 20


def test_a_stuck_copy_holds_up_no_other_until_that_is_a_collection_ahead(tmp_path):
    (log := tmp_path / "log").mkdir()

    def steps(group):
        return (log / str(group._process.pid)).stat().st_size

    kwargs = {"log": str(log), "stuck_while": str(tmp_path)}
    with paced_rig("iql", kwargs, 2, 2, SHORT) as (made, env):
        stuck, free = env.groups
        made.collector.collect(last=True)
        before = [steps(stuck), steps(free)]
        (hold := tmp_path / str(stuck._process.pid)).touch()
        try:
            made.collector._server.allow(), made.collector._server.allow()
            wait_until(lambda: made.collector._server._lanes[1].collection == 3)
            assert steps(stuck) == before[0] + 1
            assert 2 * 6 <= steps(free) - before[1] <= 2 * 8  # an episode's end takes a step's room
        finally:
            hold.unlink()


def test_a_collection_is_played_by_weights_at_most_one_collection_old():
    with paced_rig("mappo", {}, 2, 2, SHORT, batch_steps=16) as (made, _):
        policy, versions = made.method.policy, []
        for number in range(4):
            shake(policy, 0.1)
            versions.append(made.plan.teams["team"].build_policy())
            versions[-1].load_state_dict(policy.state_dict())
            batch = made.collector.collect().batches["team"]
            ages = [
                number - index
                for index, each in enumerate(versions)
                if each.log_prob(batch).allclose(batch.extras[LOG_PROB])
            ]
            assert ages == [min(number, 1)]


def test_importance_weights_are_capped_ratios_of_probabilities():
    now, then = torch.tensor([0.2, 0.3, 0.9]), torch.tensor([0.4, 0.3, 0.1])
    assert importance_weights(now.log(), then.log()).tolist() == pytest.approx([0.5, 1, 2])


def test_ppo_weighs_an_old_decision_by_how_likely_it_is_now():
    made = rig("mappo")
    batch, method = made.batch(), made.method
    with torch.no_grad():
        twice_as_likely_then = method.policy.log_prob(batch) + torch.tensor(2.0).log()
        state = {name: each.clone() for name, each in method.state_dict().items()}
        fresh = method.prepare(batch).prepared["advantage"]
        method.load_state_dict(state)
        old = method.prepare(replace(batch, extras={LOG_PROB: twice_as_likely_then}))
    weighed = old.prepared["advantage"]
    torch.testing.assert_close(weighed, fresh.expand_as(weighed) / 2)


@pytest.mark.parametrize(
    ("algorithm", "continuous"), [it for it in VARIANTS if method_class(it[0]).weighs_old_rows]
)
def test_rows_that_the_current_policy_played_count_as_fresh_ones(algorithm, continuous):
    fresh, told = (rig(algorithm, kwargs={"continuous": continuous}) for _ in range(2))
    batch, plan = fresh.batch(), replace(told.plan, overlap=True)
    (with_extras,) = with_log_probs(
        {told.team: batch}, plan, {told.team: told.method.policy}
    ).values()
    found = []
    for made, rows in ((fresh, batch), (told, with_extras)):
        torch.manual_seed(0)
        found.append([loss.mean() for loss in losses(made.method, rows).values()])
    assert LOG_PROB in with_extras.extras
    torch.testing.assert_close(*found)
