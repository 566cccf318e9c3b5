"""A recorded batch gives the same loss as the live one."""

import copy
from dataclasses import replace

import pytest
import torch

from marl_rllib.datasets.rows import TapeRows
from marl_rllib.datasets.writer import DatasetWriter
from marl_rllib.play.recording import EpisodeRecorder
from tests.algorithms.test_action_parts import Panel
from tests.support.cues import Shifts, Taxis
from tests.support.envs import Skirmish
from tests.support.logs import opened
from tests.support.making import CPU, fix_noise, losses, rig, shake

STEPS, ROOM = 60, 260
TICTACTOE = "pettingzoo.classic.tictactoe_v3"
ONE_STEP = {"td_lambda": 0}
GRU = {"memory": "gru", "last_action": True}


class Offices(Shifts):
    period, length = {"desk_0": 1, "desk_1": 3, "desk_2": 7}, 20


def recorded_and_live(folder, algorithm, env, kwargs, row_steps, settings):
    trial = {"resources": {"envs": 1}, "rollout": {"steps": ROOM, "burn_in": 0}}
    recording, playing = (rig(algorithm, env, kwargs, trial, **settings) for _ in range(2))
    for each in (recording, playing):
        for method in each.methods.values():
            shake(method)
            method.policy.sampled = True
    game, plan = recording.collector.game, recording.plan
    writer = DatasetWriter(folder, plan.spec, [], {"env": "", "player": ""})
    steps = int(EpisodeRecorder(game, writer, game.env).play(STEPS).lengths.sum())
    writer.flush()

    live = playing.batch()
    live.valid = live.valid & (live.valid.cumsum(1) <= steps)
    if not plan.spec.continuous:  # COMA's critic would fit the draws of agents that did not act
        live.action = live.action * live.acting[:, :-1]
    if row_steps < ROOM and live.memory.numel():  # a target starts from the policy's memory too
        playing.method.target.follow(1.0)
    dataset = opened(folder, plan.spec)
    cut = TapeRows(dataset.tape(0), plan.spec, row_steps, dataset.longest_wait, CPU)
    teams = [playing.team, *plan.watched_by(playing.team)]
    states = ["whole" if plan.teams[team].uses_state else "none" for team in teams]
    own, *others = map(cut.of, (playing.methods[team].policy for team in teams), states)
    return playing.method, replace(own, others=tuple(others)), live


def case(name, algorithm, env=Skirmish, kwargs=None, row_steps=ROOM, slow=False, **settings):
    marks = [pytest.mark.slow] * slow
    return pytest.param(algorithm, env, kwargs, row_steps, settings, id=name, marks=marks)


@pytest.mark.parametrize(
    ("algorithm", "env", "kwargs", "row_steps", "settings"),
    [
        case("masks, deaths and time limits", "iql"),
        case("a state", "qmix"),
        case("advantages", "mappo", **GRU),
        case("a counterfactual baseline", "coma"),
        case("mean actions", "mfq"),
        case("unlike boxes", "maddpg", kwargs={"continuous": True}),
        case("watched opponents", "maddpg", "batched/simple_tag"),
        case("memory across short rows", "qmix", row_steps=2, **GRU, **ONE_STEP),
        case("a window across short rows", "iql", row_steps=2, window=3),
        case("turns", "iql", TICTACTOE, **GRU),
        case("turns across short rows", "iql", TICTACTOE, row_steps=2, window=2),
        case("long waits", "iql", Offices, row_steps=4),
        case("a team that takes turns", "vdn", Offices),
        case("agents named at run time", "iql", Taxis),
        case("combinations", "iql", Panel, {"kind": "few"}),
        case("a choice beside a box", "ippo", Panel, {"kind": "mixed"}),
        case("pay for the dead", "qmix", "smax/3m", slow=True),
    ],
)
def test_the_loss_is_the_same(tmp_path, monkeypatch, algorithm, env, kwargs, row_steps, settings):
    method, recorded, live = recorded_and_live(
        tmp_path, algorithm, env, kwargs, row_steps, settings
    )
    assert recorded.valid.sum() == live.valid.sum() >= STEPS
    fix_noise(monkeypatch)
    ours, theirs = (losses(copy.deepcopy(method), each) for each in (recorded, live))
    for name, loss in theirs.items():
        assert ours[name].mask.sum() == loss.mask.sum()
        assert loss.mean() != 0
        torch.testing.assert_close(ours[name].mean(), loss.mean(), rtol=1e-4, atol=1e-6)
