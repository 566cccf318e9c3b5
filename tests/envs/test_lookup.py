"""Ids, arguments and wrappers."""

import pickle
import subprocess
import sys

import pytest

from marl_rllib import InputError
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.experiment.reader import read_experiment

REGISTERING = """
import gymnasium, pettingzoo
from tests.support.interfaces import GymCues, ParallelCues
gymnasium.register("FromAFile-v0", GymCues)
pettingzoo.register("parallel", "mine/cues-v1", ParallelCues)
"""
WRAPPER = """
from pettingzoo.utils import BaseParallelWrapper

class Paying(BaseParallelWrapper):
    def __init__(self, env, wage=0):
        super().__init__(env)
        self.wage = wage

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, dict.fromkeys(rewards, self.wage), *rest
"""


def made(folder, env):
    (folder / "it.yaml").write_text(f"algorithm: iql\nenv: {env}")
    return make_env(read_experiment(folder / "it.yaml").env, 1)


@pytest.mark.parametrize(
    ("env", "agents"),
    [
        ("mpe/simple_spread-v4", 3),
        ("MPE/Simple_Spread_v4", 3),
        ("MPE2.Simple_Spread_V4", 3),
        ("{id: mpe2.simple_spread_v4, kwargs: {N: '4', max_cycles: 2k, local_ratio: '0.5'}}", 4),
        ("{id: batched/simple_spread, kwargs: {N: '2', max_cycles: 2e3}}", 2),
        ("{id: mpe/simple_spread-v4, kwargs: {N: '4', continuous_actions: 'false'}}", 4),
        ("mpe2.simple_spread_v4:env", 3),
        ("classic/tictactoe-v3", 2),
        ("gym:lbforaging:foraging-8x8-2p-2f-coop-v3", 2),
        ("gym:mine.py:FromAFile-v0", 2),
        ("{id: mine/cues-v1, imports: mine}", 2),
        ("my_pkg.envs:make", 2),
        ("my_pkg/envs.py:make", 2),
    ],
)
def test_each_form_of_id(tmp_path, env, agents):
    (tmp_path / "mine.py").write_text(REGISTERING)
    (tmp_path / "my_pkg").mkdir()
    (tmp_path / "my_pkg" / "__init__.py").write_text("from tests.support.interfaces import GymCues")
    (tmp_path / "my_pkg" / "envs.py").write_text("from . import GymCues as make")
    env = made(tmp_path, env)
    assert env.reset().obs.shape[1] == agents and not env.spec.continuous


@pytest.mark.parametrize(
    ("env", "current"),
    [
        ("simple_spread_v3", "mpe2.simple_spread_v4"),
        ("pettingzoo.mpe.simple_tag_v3", "mpe2.simple_tag_v4"),
        ("mpe/simple_spread-v3", "mpe2.simple_spread_v4"),
        ("pettingzoo.sisl.pursuit_v4", "pettingzoo.sisl.pursuit_v6"),
        ("pettingzoo.magent.battle_v3", "magent2.environments.battle_v4"),
        ("rware:rware-tiny-2ag-v2", "gym:rware:rware-tiny-2ag-v2"),
        ("gym:rware:rware-tiny-2ag-v1", "gym:rware:rware-tiny-2ag-v2"),
    ],
)
def test_an_outdated_id_names_the_current_one(env, current):
    with pytest.raises(InputError, match=f"Did you mean '{current}'"):
        make_env(EnvSettings(id=env), 1)


@pytest.mark.parametrize(
    ("env", "missing", "extra"),
    [
        ("magent2.environments.battle_v4", "magent2", "magent2"),
        ("gym:lbforaging:Foraging-8x8-2p-2f-coop-v3", "lbforaging", "lbf"),
        ("pettingzoo.sisl.multiwalker_v10", "Box2D", "sisl"),
        ("butterfly/pistonball-v6", "pymunk", "butterfly"),
    ],
)
def test_a_missing_package_names_its_extra(env, missing, extra):
    code = (
        f"import sys; sys.modules[{missing!r}] = None\n"
        "from marl_rllib.envs.loading.factory import EnvSettings, build_simulator\n"
        f"build_simulator(EnvSettings(id={env!r}))"
    )
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"pip install '.[{extra}]'" in errors.splitlines()[-1]


PASSING_ON = """
from tests.support.interfaces import ParallelCues

class Base(ParallelCues):
    def __init__(self, width=3):
        super().__init__()
        self.width = width + 0

class Derived(Base):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)

def make(**kwargs):
    return Base(**kwargs)

def needy(width):
    return Base(width)
"""


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("mine.py:Base", "{colour: 1}", "unknown argument 'colour'. Choose from: width"),
        ("mine.py:Derived", "{widht: 1}", "unknown argument 'widht'. Did you mean 'width'"),
        ("mine.py:make", "{widht: 1}", "unknown argument 'widht'. Did you mean 'width'"),
        ("mine.py:make", "{colour: 1}", "argument 'colour'.* known arguments are: .*width"),
        ("mine.py:make", "{width: [1]}", "failed with .* TypeError: can only concatenate"),
        ("mine.py:needy", "{}", "env.kwargs: missing a required argument: 'width'"),
        ("mpe/simple_spread-v4", "{max_cycle: 1}", "Did you mean 'max_cycles'"),
        ("sisl/pursuit-v6", "{n_evader: 1}", "Did you mean 'n_evaders'"),
        ("pettingzoo.sisl.pursuit_v6", "{n_evader: 1}", "Did you mean 'n_evaders'"),
        ("gym:lbforaging:Foraging-8x8-2p-2f-v3", "{sihgt: 1}", "Did you mean 'sight'"),
        ("batched/matrix", "{copies: 2}", "unknown argument 'copies'"),
    ],
)
def test_an_argument_that_does_not_fit_is_named(tmp_path, env, kwargs, message):
    (tmp_path / "mine.py").write_text(PASSING_ON)
    with pytest.raises(InputError, match=message):
        made(tmp_path, f"{{id: '{env}', kwargs: {kwargs}}}")


@pytest.mark.parametrize("name", ["Base", "Derived", "make"])
def test_text_becomes_a_number_for_whatever_takes_it_in_the_end(tmp_path, name):
    (tmp_path / "mine.py").write_text(PASSING_ON)
    assert made(tmp_path, f"{{id: 'mine.py:{name}', kwargs: {{width: 2k}}}}").envs[0].width == 2000


def test_a_users_wrapper_applies_by_import_path_after_supersuits(tmp_path):
    pytest.importorskip("supersuit")
    (tmp_path / "my wräppers.py").write_text(WRAPPER)
    wrappers = "[{frame_stack_v1: {stack_size: 2}}, {my wräppers.py:Paying: {wage: 7}}]"
    env = made(tmp_path, f"{{id: mpe2.simple_spread_v4, wrappers: {wrappers}}}")
    step = env.step(env.reset().alive.long())
    assert step.reward.tolist() == [[7] * 3] and env.spec.obs_size == 36
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).__name__)"
    other = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(type(env.envs[0])), capture_output=True
    )
    assert other.stdout == b"Paying\n"  # a process that never loaded the file
