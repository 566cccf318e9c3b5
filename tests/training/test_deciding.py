"""A traced decider does in NumPy what the plain one does in torch."""

from contextlib import closing

import numpy as np
import pytest
import torch

from marl_rllib.compiling.in_numpy import InNumpy
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.python.frames import as_sent
from marl_rllib.training.paced.deciding import Decider, TracedDecider
from marl_rllib.training.source import Players
from tests.support.envs import Skirmish
from tests.support.making import VARIANTS, rig, shake

COPIES = 3
ONE_FOR_EACH_HEAD = {"qmix", "mfq", "mappo", "maddpg", "masac"}
SETTINGS = [
    {"memory": "lstm", "window": 2, "last_action": True, "share_weights": False},
    {"memory": "gru", "layer_norm": True, "activation": "gelu", "communication": "attention"},
    {"hidden": [512, 512], "activation": "tanh", "normalize_observations": "precise"},
]


def draw_from(random, monkeypatch):
    for name, draw in (("rand", random.random), ("randn", random.standard_normal)):
        drawn = lambda shape, draw=draw, **_: torch.from_numpy(draw(tuple(shape), np.float32))  # noqa: E731
        monkeypatch.setattr(torch, name, drawn)


@torch.no_grad()
def require_same_decisions(made, monkeypatch):
    policies = {team: method.policy for team, method in made.methods.items()}
    with closing(make_env(made.plan.env, COPIES)) as env:
        env.observe_precisely(any(each.precise for each in policies.values()))
        env.configure()
        env.seed(0)
        plain, traced = (
            kind(made.plan, env, Players(policies), COPIES) for kind in (Decider, TracedDecider)
        )
        made.method.observe(made.batch())
        shake(made.method.policy, 0.05)
        traced.refresh()
        draw_from(np.random.default_rng(1), monkeypatch)
        (group,), random, memories = env.groups, np.random.default_rng(1), plain.first_memories
        starting = np.ones(COPIES, bool)
        for step in range(12):
            group.start_reset(starting.nonzero()[0].tolist())
            given = group.finish(), [starting, np.arange(COPIES) != step % 5, *memories]
            wanted = plain.decide(*given, np.random.default_rng())
            for found, each in zip(traced.decide(*given, random), wanted, strict=True):
                np.testing.assert_allclose(found, each, atol=1e-4, strict=True)
            group.start_step(range(COPIES), as_sent(wanted[0]))
            starting, memories = group.finish().ended, wanted[-len(memories) :]
    return traced


@pytest.mark.parametrize(
    ("algorithm", "continuous"),
    [
        pytest.param(*each, marks=[] if each[0] in ONE_FOR_EACH_HEAD else pytest.mark.slow)
        for each in VARIANTS
        if each[0] != "mat"
    ],
)
def test_every_algorithm_decides_the_same(algorithm, continuous, monkeypatch):
    made = rig(algorithm, Skirmish, {"continuous": continuous})
    assert require_same_decisions(made, monkeypatch).pickled


@pytest.mark.parametrize("settings", SETTINGS)
def test_every_layer_decides_the_same(settings, monkeypatch):
    require_same_decisions(rig("ippo", **settings), monkeypatch)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("mpe2.simple_tag_v4", {}),
        ("mpe2.simple_spread_v4", {"encoder": "attention"}),
        ("pettingzoo.classic.tictactoe_v3", {"window": 2}),
    ],
)
def test_teams_entities_and_turns_decide_the_same(env, settings, monkeypatch):
    require_same_decisions(rig("ippo", env, **settings), monkeypatch)


def test_a_program_keeps_the_weights_that_it_was_made_with():
    layer, image = torch.nn.Conv2d(1, 1, 2, bias=False), torch.ones(1, 1, 2, 2)
    graph, programs = InNumpy(lambda x: [layer(x)], (image,)), []
    for weight in (1, 2):
        torch.nn.init.constant_(layer.weight, weight)
        programs.append(graph.program())
    assert [it([image.numpy()], np.random.default_rng())[0].item() for it in programs] == [4, 8]
    assert graph.needs_torch
