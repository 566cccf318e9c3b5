"""Environments that are odd or broken: each is read rightly, refused, or warned of once."""

import json
import os
import random
import signal
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import EnvSpec, InputError
from marl_rllib.deploy.deployed import Policy
from marl_rllib.envs.faults import EnvExit, already_told
from marl_rllib.envs.loading.make import make_env
from marl_rllib.errors import NonFiniteError
from marl_rllib.migrations.policies import upgraded_spec
from marl_rllib.planning.probe import probe
from tests.support.making import rig
from tests.support.quirks import Dice, dice, planned, settings

PICTURE = spaces.Box(0, 255, (4, 4, 3), np.uint8)


@pytest.fixture(autouse=True)
def nothing_told():
    already_told(())


def spec_of(seen=PICTURE, done=Dice.done):
    return EnvSpec(("a",), (seen,), (done,))


@pytest.mark.parametrize(
    ("trained", "other"),
    [
        (PICTURE, spaces.Box(0, 255, (3, 4, 4), np.uint8)),
        (PICTURE, spaces.Box(0, 1, (4, 4, 3))),
        (spaces.Discrete(3), spaces.Box(0, 1, (3,))),
        (spaces.Discrete(3), spaces.Discrete(3, start=1)),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2])),
        (spaces.Dict(a=Dice.seen, b=Dice.seen), spaces.Dict(b=Dice.seen, c=Dice.seen)),
    ],
    ids=str,
)
def test_another_space_of_the_same_size_is_refused(trained, other):
    assert "the policy was trained for" in spec_of(other).difference(spec_of(trained))


def test_other_bounds_mean_the_same():
    wide, narrow = (spec_of(spaces.Box(-n, n, (2,))).observation_codecs[0] for n in (9, 1))
    assert wide.layout == narrow.layout


@pytest.mark.parametrize(
    ("high", "kind", "expected"),
    [
        (np.finfo(np.float32).max, np.float32, np.inf),
        (1e30, np.float64, np.inf),
        (np.iinfo(np.int32).max, np.int32, np.inf),
        (255, np.uint8, 255),
        (1e6, np.float32, 1e6),
    ],
)
def test_the_largest_number_is_no_bound(high, kind, expected):
    bounds = spec_of(done=spaces.Box(0, high, (1,), kind)).action_bounds()
    assert [float(bound) for bound in bounds] == [0, expected]


def spoiling(source, value):
    def bend(self, seen, paid, ended):
        (seen if source == "observation" else paid)["p_1"] = np.float32([value])

    return dice(bend=bend)


@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_huge_value_is_traced_to_its_source(source):
    with pytest.raises(NonFiniteError, match=rf"\(-3e\+38\) as the {source} for agent 'p_1'"):
        planned(spoiling(source, -3e38))
    (warning,) = planned(spoiling(source, 1e12)).warnings
    assert f"{source} for agent 'p_1'" in warning


def new_generator(self, seed):
    self.random = np.random.default_rng(seed)


def through_python(self, seed):
    random.seed(seed)
    new_generator(self, random.randrange(2**32))


@pytest.mark.parametrize("start", [new_generator, through_python])
def test_a_generator_that_is_new_at_each_reset_repeats_and_varies(start):
    made = [rig("iql", dice(start=start), trial={"rollout": {"steps": 12}}) for _ in range(2)]
    first, second = (each.collector.collect().episodes.returns for each in made)
    assert first.equal(second) and len(first.unique(dim=0)) > 10 and not made[0].plan.warnings


def test_a_new_generator_is_noticed_before_its_chance_shows():
    def fixed(self):
        self.dice = dict.fromkeys(self.agents, 1.0)
        return {agent: np.ones(1) for agent in self.agents}

    plan = planned(dice(start=new_generator, throw=fixed))
    assert plan.env.reseed and not plan.warnings


def test_an_environment_that_keeps_its_seed_does_not_replay_one_episode():
    def kept_seed(self, seed):
        self.seed = self.seed if seed is None else seed
        self.random = np.random.default_rng(self.seed)

    made = rig("iql", dice(start=kept_seed), None, {"resources": {"envs": 1}})
    returns = torch.cat([made.collector.collect().episodes.returns for _ in range(10)])
    assert len(returns.unique(dim=0)) > 5


def test_an_old_policy_with_a_huge_bound_warns_as_it_loads():
    huge = spaces.Box(0, np.finfo(np.float32).max, (1,))
    stored = EnvSpec(["a"], [spaces.Discrete(2)], [huge]).to_json()
    del stored["masks"]
    with pytest.warns(UserWarning, match="acts on another scale"):
        EnvSpec.from_json(upgraded_spec(stored, version=1))


def leaves(self, seen, paid, ended):
    if self.time == 1:
        self.agents, ended["p_1"] = ["p_0"], True


def paid_late(self, seen, paid, ended):
    leaves(self, seen, paid, ended)
    paid |= {"p_1": -1.0} if self.time == 3 else {}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"start": lambda self, seed: None, "random": np.random.default_rng(0)}, "ignore the seed"),
        ({"start": lambda self, seed: new_generator(self, None)}, "ignore the seed"),
        ({"start": lambda self, seed: new_generator(self, 42)}, "ignore the seed"),
        ({"bend": paid_late}, "pays agents that have left"),
        ({"close": lambda self: self.window}, "close() raised AttributeError"),
        ({"close": lambda self: sys.exit()}, "close() raised SystemExit"),
        ({"done": spaces.Box(0, 1e10, (1,))}, "make it infinite"),
    ],
)
def test_what_is_suspicious_gets_one_warning(changes, expected):
    plan = planned(dice(**changes), "ippo")
    assert len(plan.warnings) == 1 and expected in plan.warnings[0] and not plan.env.processes


def test_what_is_ordinary_gets_none():
    def fixed(self):
        self.dice = dict.fromkeys(self.agents, 1.0)
        return {agent: np.ones(1) for agent in self.agents}

    for env in (Dice, dice(throw=fixed), dice(bend=leaves), "mpe2.simple_spread_v4"):
        plan = planned(env)
        assert not (plan.warnings or plan.env.reseed)
    assert not planned(dice(bend=paid_late), "vdn").warnings  # the team's return goes on


def test_late_pay_that_random_play_missed_is_warned_of_in_training():
    env = dice(bend=leaves)
    made, env.bend = rig("iql", env), paid_late
    with pytest.warns(UserWarning, match="pays agents that have left") as caught:
        made.batch(), made.batch()
    assert len(caught) == 1


@pytest.mark.parametrize("blank", [None, {}, np.zeros(0)], ids=repr)
def test_an_agent_that_leaves_needs_no_last_observation(blank):
    def bend(self, seen, paid, ended):
        leaves(self, seen, paid, ended)
        seen |= {"p_1": blank} if self.time == 1 else {}

    made = rig("iql", dice(bend=bend))
    assert made.batch().alive[0].tolist() == [[True, True]] + [[True, False]] * 4
    policy = Policy(made.plan.spec, {made.team: made.method.policy})
    assert policy.act({"p_0": np.ones(1), "p_1": None})["p_0"] in range(3)


def test_a_failure_to_close_does_not_hide_the_first_error():
    with pytest.raises(ZeroDivisionError):
        planned(dice(bend=lambda *_: 1 / 0, close=lambda self: self.window))


def give_up(*_):
    sys.exit(0)


@pytest.mark.parametrize("method", ["__init__", "start", "bend", "state"])
def test_an_exit_is_an_error_with_the_users_line(method):
    line = give_up.__code__.co_firstlineno + 1
    with pytest.raises(EnvExit, match=rf"test_faults\.py, line {line}\)"):
        planned(dice(**{method: give_up}))


def test_a_signals_exit_is_not_the_environments():
    before = signal.signal(signal.SIGUSR2, give_up)
    try:
        with pytest.raises(SystemExit):
            planned(dice(bend=lambda *_: os.kill(os.getpid(), signal.SIGUSR2)))
    finally:
        signal.signal(signal.SIGUSR2, before)


@pytest.mark.slow
def test_an_exit_and_a_failure_to_close_arrive_from_another_process():
    quirky = dice(bend=lambda *_: sys.exit(0), close=lambda self: self.window)
    with (
        pytest.warns(UserWarning, match=r"close\(\) raised AttributeError"),
        closing(make_env(settings(quirky, processes=True), 1)) as env,
        pytest.raises(EnvExit, match=rf"line {quirky.bend.__code__.co_firstlineno}\)"),
    ):
        probe(env)


def test_check_reports_exits_and_warnings(marl, tmp_path, monkeypatch):
    monkeypatch.setattr("marl_rllib.experiment.env_report.SECONDS", 0)
    (tmp_path / "quits.py").write_text("import sys\nsys.exit(0)\n")
    status, _, errors = marl("check", f"{tmp_path}/quits.py:Env")
    assert status == 1 and "quits.py, line 2" in errors
    (tmp_path / "shuts.py").write_text(
        "from tests.support.quirks import dice\nEnv = dice(close=lambda self: self.window)\n"
    )
    status, output, errors = marl("check", f"{tmp_path}/shuts.py:Env", "--json")
    assert status == 0 and errors.count("Warning:") == len(json.loads(output)["warnings"]) == 1


def test_a_state_that_starts_to_raise_stops_training_unless_the_episode_is_over():
    env = dice(state=lambda self: np.array([self.time, 0 // (self.time != self.bad)]), bad=None)
    made, env.bad = rig("qmix", env), 4
    with pytest.warns(UserWarning, match="At an episode's end") as caught:
        assert made.batch().state[0, :, 0].equal(torch.tensor([0.0, 1, 2, 3, 3]))
    assert len(caught) == 1
    env.bad = 2
    with pytest.raises(InputError, match=r"step 2 .* ZeroDivisionError.*test_faults\.py, line"):
        made.batch()


def test_a_very_large_built_in_environment_is_probed_for_one_episode():
    env = make_env(settings("batched/simple_spread", kwargs={"N": 300, "max_cycles": 2}), 1)
    assert len(probe(env).reward) == 2
