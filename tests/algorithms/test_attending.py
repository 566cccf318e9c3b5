"""Attention and communication, for every algorithm."""

import pytest
import torch

from marl_rllib import config_class
from tests.support.crowds import FREE, market
from tests.support.envs import Skirmish
from tests.support.making import VARIANTS, losses, rig, shake

WHISPER = "experiments/games/whisper.py:Whisper"


def across(algorithm):
    central = algorithm in ("mappo", "maa2c", "coma", "happo", "maddpg", "matd3", "masac")
    key = "critic" if central else "mixer" if algorithm in ("qmix", "facmac") else None
    return {key: "attention"} if key else {}


@pytest.mark.parametrize(("algorithm", "continuous"), VARIANTS)
@pytest.mark.parametrize(
    "settings",
    [
        {"communication": "attention"},
        {"communication": "graph", "memory": "gru", "window": 2, "attention_layers": 1},
    ],
    ids=["plain", "recurrent"],
)
def test_learning_sees_what_acting_saw_and_moves_every_weight(algorithm, continuous, settings):
    env = market(continuous=continuous, form="list", places="position")
    made = rig(algorithm, trial={"env": env}, **FREE, **settings, **across(algorithm))
    method, policy = made.method, made.method.policy
    shake(method)
    policy.explores = False
    batch = made.batch()
    with torch.no_grad():
        again = policy.head.best(policy.unroll(batch), batch.legal)[:, :-1]
    torch.testing.assert_close(again[batch.acted], batch.action[batch.acted], atol=1e-4, rtol=1e-3)
    policy.explores = True  # a Q-learner moves only the values of actions that were taken
    method.observe(batch := made.batch())
    for phase, loss in zip(method.phases(), losses(method, batch).values(), strict=True):
        gradients = torch.autograd.grad(loss.mean(), phase.parameters)
        assert all(it.isfinite().all() for it in gradients)
        assert all(it.any() for it in gradients if it.ndim > 1 and it.numel())


@pytest.mark.parametrize("algorithm", ["qmix", "mappo", "coma", "matd3"])
def test_agents_may_be_unlike_die_and_have_opponents(algorithm):
    kwargs, teams = {"teams": ("red", "blue")}, {"red": {}, "blue": "random"}
    settings = {"communication": "attention", "share_weights": False, **across(algorithm)}
    made = rig(algorithm, Skirmish, kwargs, {"teams": teams}, **settings)
    batch, method = made.batch().to("meta"), made.method.to("meta")
    assert batch.state.shape[-1] == 0
    if algorithm == "matd3":
        method.opponents = [it._replace(next_actions=it.taken) for it in method.opponents]
    assert {loss.mean().device.type for loss in losses(method, batch).values()} == {"meta"}


def test_a_shared_trunk_points_too():
    made = rig("mappo", trial={"env": market()}, **FREE, share_trunk=True, critic="attention")
    batch = made.batch()
    torch.testing.assert_close(made.method.outputs(batch), made.method.policy.unroll(batch))


@pytest.mark.parametrize("algorithm", ["qmix", "maddpg"])
@pytest.mark.slow
def test_traced_training_equals_plain_training(algorithm, traced_only):
    def weights(compile):
        trial = {"env": market(), "steps": 150, "resources": {"envs": 5, "compile": compile}}
        settings = {"communication": "graph", "attention_layers": 1, **across(algorithm)}
        made = rig(algorithm, trial=trial, batch_steps=12, **FREE, **settings)
        made.train()
        return made.method.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=1e-4, rtol=1e-3)
    assert len(traced_only) >= 2


@pytest.mark.parametrize("communication", ["none", "graph"])
def test_only_communication_tells_an_agent_its_cue(communication):
    trial = {"steps": 6_000, "resources": {"envs": 16}}
    settings = {"hidden": [16, 16], "lr": 1e-2, "gamma": 0, "steps_per_update": 32}
    made = rig(
        "iql", WHISPER, {"cues": 2}, trial, communication=communication, batch_steps=64, **settings
    )
    earned = float(made.train().episodes.returns.mean())
    assert earned > 4.5 if communication == "graph" else earned < 3.2


def test_graph_messages_take_memory_in_proportion_to_the_population():
    made = rig(
        "mfq",
        "batched/ising",
        {"size": 100},
        {"resources": {"envs": 1}, "rollout": {"steps": 2}},
        communication="graph",
    )
    batch = made.batch()
    with torch.profiler.profile(record_shapes=True) as profile:
        losses(made.method, batch)["q"].mean().backward()
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert (
        max(torch.Size(it).numel() for it in shapes if it and isinstance(it[0], int))
        < 10_000**2 / 20
    )


def test_a_config_anchors_its_own_communication(tmp_path, monkeypatch):
    (tmp_path / "layers.py").write_text("class Own: ...")
    monkeypatch.chdir(tmp_path)
    config = config_class("iql")().training(encoder="layers.py:Own", communication="layers.py:Own")
    assert config.communication == config.encoder


def test_hypernet_layers_is_not_silently_ignored():
    plan = rig("qmix", trial={"env": market()}, mixer="attention", hypernet_layers=1).plan
    assert any("hypernet_layers" in each for each in plan.warnings)
