"""The suite that every algorithm passes, with each kind of action that it takes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from marl_rllib import load_policy
from marl_rllib.data.batch import FRAME_FIELDS, STEP_FIELDS
from marl_rllib.deploy.deployed import Policy
from marl_rllib.trees import map_tensors
from tests.support.envs import Skirmish, Vault
from tests.support.making import (
    VARIANTS,
    config,
    finish,
    fix_noise,
    losses,
    rig,
    same,
    weights,
)

pytestmark = pytest.mark.parametrize(("algorithm", "continuous"), VARIANTS)
EVERYTHING_ON = {"memory": "lstm", "window": 2, "last_action": True, "share_weights": False}


def skirmish(algorithm, continuous, seed=0, **settings):
    """A short run in an environment that raises at an illegal or out-of-range action."""
    kwargs = {"continuous": continuous}
    made = config(
        algorithm, Skirmish, kwargs, seed, steps=200, hidden=[8], batch_steps=30, **settings
    )
    made.env_runners(envs=4, rollout_fragment_length=5, burn_in=2)
    return made.evaluation(every=200, episodes=2)


def test_learns_a_toy_task_with_its_defaults(build, algorithm, continuous):
    steps = "100k" if algorithm.endswith("a2c") else "12k"  # A2C learns from each step only once
    toy = config(algorithm, Vault, {"continuous": continuous}, steps=steps)
    found = finish(build(toy.evaluation(every=steps, episodes=200)))["evaluation/return/mean"]
    # The best return is 4.8. Random play earns 0.5, or 1 with continuous actions.
    assert found > (4.2 if continuous else 4.75)


@pytest.mark.slow
def test_repeats_exactly_under_a_seed(build, algorithm, continuous):
    def run(seed):
        trained = build(skirmish(algorithm, continuous, seed))
        untrained = weights(trained)
        torch.manual_seed(np.random.default_rng().integers(2**31))  # the global stream is not used
        result = finish(trained)
        assert not same(untrained, weights(trained))
        return weights(trained), result["evaluation/return/mean"]

    first, again, other = run(3), run(3), run(4)
    assert same(first[0], again[0]) and first[1] == again[1]
    assert not same(first[0], other[0])


def play(policy, continuous, sample):
    env, actions = Skirmish(continuous), []
    for seed in range(8):
        observations, infos = env.reset(seed=seed)
        policy.reset(seed)
        while env.agents:
            actions.append(policy.act(observations, infos, sample=sample))
            observations, _, _, _, infos = env.step(actions[-1])
    return actions


def test_acts_legally_and_the_same_after_save_and_load(build, tmp_path, algorithm, continuous):
    trained = build(skirmish(algorithm, continuous, **EVERYTHING_ON))
    finish(trained)
    trained.save_policy(tmp_path / "policy")
    teams = trained.plan.teams
    live = trained.on_learner(lambda learner: {team: learner.module[team].policy for team in teams})
    for sample in (False, True):
        expected = play(Policy(trained.plan.spec, live), continuous, sample)
        loaded = play(load_policy(tmp_path / "policy"), continuous, sample)
        rounding = 1e-6 * (algorithm == "mat")  # its continuous actions differ in the last bit
        torch.testing.assert_close(loaded, expected, rtol=rounding, atol=rounding)


def with_junk(batch, extra):
    """The batch with `extra` more steps, and all that was not played overwritten."""
    batch = batch.resized(batch.steps + extra)
    generator, pad = torch.Generator().manual_seed(0), torch.nn.functional.pad
    idle = ~batch.played  # [B, T]
    unused = pad(idle, (1, 0), value=True) & pad(idle, (0, 1), value=True)  # [B, T+1]

    def spoil(tensor):
        where = idle if tensor.shape[1] == batch.steps else unused
        junk = torch.randint(2, tensor.shape, generator=generator)
        junk = (junk * 40 - 20 if tensor.is_floating_point() else junk).to(tensor.dtype)
        return torch.where(where.view(*where.shape, *[1] * (tensor.ndim - 2)), junk, tensor)

    names = [name for name in FRAME_FIELDS + STEP_FIELDS if name not in ("valid", "played")]
    return replace(batch, **map_tensors(spoil, {name: getattr(batch, name) for name in names}))


@pytest.mark.parametrize("settings", [{}, EVERYTHING_ON], ids=["plain", "recurrent"])
def test_ignores_padding(algorithm, continuous, settings, monkeypatch):
    fix_noise(monkeypatch)

    def outcome(change):
        made = rig(algorithm, kwargs={"continuous": continuous}, **settings)
        batch = change(made.batch())
        made.method.observe(batch)
        found = losses(made.method, batch)
        return [
            (
                loss.mean(),
                torch.autograd.grad(loss.mean(), phase.parameters, materialize_grads=True),
            )
            for phase, loss in zip(made.method.phases(), found.values(), strict=True)
        ]

    torch.testing.assert_close(
        outcome(lambda batch: with_junk(batch, 3)),
        outcome(lambda batch: batch),
        rtol=1e-3,
        atol=1e-5,
    )


def test_no_legal_action_gives_no_nan(algorithm, continuous):
    made = rig(algorithm, kwargs={"continuous": continuous})
    batch = made.batch()
    batch.legal[:, 1] = False
    for phase, loss in zip(made.method.phases(), losses(made.method, batch).values(), strict=True):
        gradients = torch.autograd.grad(loss.mean(), phase.parameters, materialize_grads=True)
        assert loss.mean().abs() < 1e4
        assert all(gradient.isfinite().all() for gradient in gradients)


def test_every_setting_has_a_line_of_help(algorithm, continuous):
    settings = type(rig(algorithm, kwargs={"continuous": continuous}).method.settings)
    assert [name for name in settings.model_fields if not settings.help(name)] == []


def test_a_loss_stays_on_its_device_and_reads_no_value(algorithm, continuous):
    """Meta tensors hold no data, so this fails at a stray CPU tensor or a read on the host."""
    made = rig(algorithm, kwargs={"continuous": continuous}, **EVERYTHING_ON)
    batch, method = made.batch().to("meta"), made.method.to("meta")
    method.observe(batch)
    assert {loss.mean().device.type for loss in losses(method, batch).values()} == {"meta"}
