from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from marl_rllib.planning.team_settings import Snapshots
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.training.snapshots import Pool, priorities
from tests.report.making import Duel
from tests.support.making import CPU, config, finish


def test_priorities_are_the_papers():
    assert priorities([0.1, 0.5, 0.9], "hard") == pytest.approx([0.757, 0.234, 0.009], abs=1e-3)
    assert priorities([0.1, 0.5, 0.9], "even") == pytest.approx([9 / 43, 25 / 43, 9 / 43])
    assert priorities([1, 1], "hard") == [0.5, 0.5]


@pytest.mark.parametrize(("weighting", "most"), [("hard", 0), ("even", 1)])
def test_results_steer_the_draw_and_survive_saving(weighting, most):
    def policy(number):
        return {"number": torch.tensor(number), "head.exploration": torch.tensor(0)}

    def made():
        settings = Snapshots(probability=1, every=10, weighting=weighting)
        return Pool(settings, SimpleNamespace(steps=100, seed=0), "blue", policy(0))

    pool, drawn = made(), Counter()
    pool.move_on(range(10), policy(1)), pool.move_on(range(10, 20), policy(2))
    for _ in range(300):
        drawn[number := int(pool.playing["number"])] += 1
        pool.note([number / 2] * 4)
        pool.move_on(range(20, 21), policy(3))
    assert drawn[most] > 200 and drawn[2] < 30
    again = made()
    again.set_state(unpack(pack(pool.get_state()), CPU))
    for each in (pool, again):
        each.note([1.0])
    assert again.win_rates == pool.win_rates


@pytest.mark.parametrize("learners", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_learner_comes_to_beat_its_first_snapshot(build, learners):
    snapshots = {"probability": 0.5, "every": "1M", "weighting": "hard"}
    made = config("ippo", Duel, steps=4_000, lr=0.03).learners(num_learners=learners)
    trained = build(made.teams({"red": {}, "blue": {"same_as": "red", "snapshots": snapshots}}))
    finish(trained)
    assert trained.on_learner(lambda learner: learner.league._pools["blue"].win_rates)[0] > 0.8
