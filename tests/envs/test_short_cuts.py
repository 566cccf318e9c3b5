"""Work that is spared on a Python environment, against doing it."""

import numpy as np
import pytest
import torch
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper

from tests.support.making import rig


def counted(shift=0):
    env = simple_spread_v4.parallel_env(N=2, max_cycles=5)
    state, env.calls = env.state, 0

    def counting():
        env.calls += 1
        return state() + shift

    env.state = counting
    return env


@pytest.mark.parametrize(
    ("shift", "choice", "skipped"), [(0, "auto", True), (1, "auto", False), (0, "env", False)]
)
def test_the_rows_hold_the_state_either_way(shift, choice, skipped):
    env = {"id": counted, "kwargs": {"shift": shift}, "state": choice}
    made = rig("qmix", trial={"env": env, "resources": {"envs": 1}})
    (instance,) = made.collector.game.env.envs
    before, batch = instance.calls, made.batch()
    assert (instance.calls == before) == skipped
    torch.testing.assert_close(batch.state, batch.obs.flatten(2) + shift)
    assert batch.state[0, 0].tolist() != batch.state[0, -1].tolist()


def test_the_short_cuts_for_plain_steps_change_no_row(monkeypatch):
    def rows():
        made = rig("qmix", counted, trial={"rollout": {"steps": 7}})
        return [vars(made.batch()) for _ in range(2)]

    quick = rows()
    monkeypatch.setattr("marl_rllib.envs.python.pettingzoo._DICTS", set())
    monkeypatch.setattr(
        "marl_rllib.envs.python.dicts.DenseObservations._write_alike", lambda *_: False
    )
    torch.testing.assert_close(quick, rows(), rtol=0, atol=0)


class AgentsInAnArray(BaseParallelWrapper):
    @property
    def agents(self):
        return np.array(self.env.agents)


def test_agents_may_be_listed_in_an_array():
    assert rig("vdn", lambda: AgentsInAnArray(counted())).batch().steps == 5
