from dataclasses import replace

import pytest
import torch

from marl_rllib.data.masked import masked_mean
from marl_rllib.errors import NonFiniteError
from marl_rllib.settings import Schedule
from tests.support.making import rig

EAGER = {"warmup_steps": 0, "steps_per_update": 10, "batch_steps": 40}


def test_updates_follow_the_environment_step_clock_after_the_warm_up():
    made = rig("vdn", **EAGER | {"warmup_steps": 100, "steps_per_update": 20})
    updater, counts = made.updater(), []
    for start in range(0, 225, 45):
        updater.learn(made.batch(), range(start, start + 45))
        counts.append(updater.updates)
    assert counts == [0, 0, 1, 4, 6]


def test_normalisers_see_each_fresh_valid_step_once_however_often_it_is_replayed():
    made = rig("qmix", **EAGER)
    batch = made.batch()
    made.updater().learn(batch, range(50))
    normalizer = made.method.policy.normalizer
    assert normalizer.count == batch.acted.sum()
    torch.testing.assert_close(normalizer.mean, batch.obs[:, :-1][batch.acted].mean(0))
    assert made.method.state_normalizer.count == batch.valid.sum()


@pytest.mark.parametrize(
    ("optimizer", "first_step"),
    [("adam", lambda g: g / (g.abs() + 0.01)), ("rmsprop", lambda g: g / (0.1 * g.abs() + 0.01))],
)
@pytest.mark.parametrize("shared", [True, False])
def test_the_first_step_is_the_optimisers_on_the_clipped_gradient(optimizer, first_step, shared):
    options = {"optimizer": optimizer, "optimizer_eps": 0.01, "lr": 0.5, "grad_clip": 0.05}
    made = rig("qmix", share_weights=shared, **EAGER, **options)
    updater, expected = made.updater(), []
    parameters = updater.phases[0].parameters

    def predict(update):
        gradients = torch.autograd.grad(made.method.loss(update.batch).mean(), parameters)
        norm = torch.cat([g.flatten() for g in gradients]).norm()
        assert norm > 0.05
        for parameter, gradient in zip(parameters, gradients, strict=True):
            expected.append(parameter.detach() - 0.5 * first_step(gradient * 0.05 / norm))

    updater.before_update.append(predict)
    updater.learn(made.batch(), range(10))
    torch.testing.assert_close([p.detach() for p in parameters], expected, atol=1e-4, rtol=1e-4)


def test_metrics_are_means_over_valid_entries():
    made = rig("iql", **EAGER)
    updater, seen = made.updater(), []
    updater.after_update.append(lambda u: seen.append(masked_mean(u.td_errors.abs(), u.mask)))
    updater.learn(made.batch(), range(30))
    assert updater.metrics()["q/td_error"] == pytest.approx(float(sum(seen) / 3), rel=1e-5)


def test_the_learning_rate_falls_to_its_final_fraction_and_stays():
    updater = rig("vdn", trial={"steps": 1000}, lr=0.01, lr_final_fraction=0.2).updater()
    rates = []
    for steps in (0, 500, 1000, 5000):
        updater.follow_schedules(steps)
        rates.append(updater.optimizers["q"].param_groups[0]["lr"])
    assert rates == pytest.approx([0.01, 0.006, 0.002, 0.002])


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        ("linear", [1, 0.52, 0.04, 0.04]),
        ("exponential", [1, 0.136, 0.0496, 0.040096]),
        ("multiplicative", [1, 0.2, 0.04, 0.04]),
    ],
)
def test_schedules(shape, values):
    stretched = Schedule(start=1, end=0.04, shape=shape, anneal_fraction=0.1)
    fixed = Schedule(start=1, end=0.04, shape=shape, anneal_steps=100)
    assert [stretched.at(step, 1000) for step in (0, 50, 100, 200)] == pytest.approx(values)
    assert [fixed.at(step, 7) for step in (0, 50, 100, 200)] == pytest.approx(values)


def test_a_non_finite_loss_stops_training_and_is_named():
    made = rig("vdn", reward_scale=1e30, **EAGER)
    with pytest.raises(NonFiniteError, match="The q loss of team"):
        made.updater().learn(made.batch(), range(10))


def test_a_non_finite_gradient_stops_training_and_is_named():
    made = rig("vdn", **EAGER)
    made.method.policy.network.head.bias.register_hook(lambda gradient: gradient / 0)
    with pytest.raises(NonFiniteError, match="The q gradient of team"):
        made.updater().learn(made.batch(), range(10))


@pytest.mark.parametrize(
    ("settings", "rows"), [({"replay_steps": 90}, 15), ({"replay_gib": 1e-9}, 1)]
)
def test_replay_takes_its_size_from_the_settings(settings, rows):
    made = rig("vdn", "batched/two_step", trial={"rollout": {"steps": 6}}, **settings)
    updater = made.updater()
    updater.learn(made.batch(), range(45))
    assert updater.buffer.replay.capacity == rows


def test_a_loss_that_calls_the_network_itself_resets_memory_between_episodes():
    made = rig("iql", memory="gru", **EAGER)
    method, batch, outputs = made.method, made.batch(), []

    def loss(batch):
        inputs = method.policy.inputs(batch), batch.memory, batch.acting
        outputs.append(method.policy.network(*inputs))
        return method.loss(batch)

    expected = method.policy.unroll(batch)
    method.named_phases["q"] = replace(method.named_phases["q"], loss=loss)
    made.updater().step(batch)
    assert batch.episode.max() > 1 and outputs[0].equal(expected)
