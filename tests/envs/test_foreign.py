"""`env.python`. Quick tests name the interpreter that runs them, and a slow one a bare one."""

import ast
import json
import os
import sys
import venv
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import InputError
from marl_rllib.envs.faults import described, gathered_warnings
from marl_rllib.envs.foreign import guest
from marl_rllib.envs.foreign.interpreter import Interpreter
from marl_rllib.envs.loading.factory import build_simulator
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.pictures.camera import Camera
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.experiment.paths import anchored
from tests.support.command import succeeds
from tests.support.paths import ROOT

OLD = """
import numpy as np
from gymnasium import spaces

class Old:
    '''With the interface of gym 0.21.'''
    observation_space = [spaces.Box(0, 99, (2,))] * 2
    action_space = [spaces.Discrete(2)] * 2

    def __init__(self, size=(1, 2), render_mode=None):
        self.size, self.render_mode, self.first = size, render_mode, 0

    def seed(self, seed):
        self.first = seed

    def reset(self):
        print("a line, and", b"\\x00" * 4)
        return [np.array([self.first, isinstance(self.size, tuple)], float)] * 2

    def step(self, actions):
        return self.reset(), [1, 2], True, {"TimeLimit.truncated": actions[0] == 1}

    def render(self):
        return np.full((4, 6, 3), 7, np.uint8) if self.render_mode else None

class Keyed(Old):
    def reset(self):
        return {"a": 0}, {"a": 1}

class Wrapper:
    def __init__(self, env):
        self.unwrapped = env

    def __getattr__(self, name):
        return getattr(self.unwrapped, name)

    def reset(self, **kwargs):
        return self.unwrapped.reset(**kwargs)

def scaled(env, by=1.0):
    step = env.step
    env.step = lambda actions: (step(actions)[0], [by, by], True, {})
    return env

def configured(config):
    return Old(size=config["size"] if config.vector_index == 0 else None)
"""


@pytest.fixture
def old(tmp_path):
    (tmp_path / "random.py").write_text(OLD)  # which must not replace the standard module
    return tmp_path / "random.py"


@pytest.fixture(scope="module")
def interpreter():
    with closing(Interpreter(sys.executable)) as running:
        yield running


def there(env_id, **others):
    return EnvSettings.parse({"id": env_id, "python": sys.executable, **others}, "env")


def evaluated(interpreter, expression):
    modules = "import collections, enum, numpy as np\nfrom gymnasium.spaces import *\n"
    script = f"{modules}found = {expression}"
    return interpreter.ask("built_in", "eval", f"exec({script!r}, globals()) or found", {})


def test_the_guest_needs_only_the_standard_library_of_python_3_7():
    tree = ast.parse(Path(guest.__file__).read_text(), feature_version=(3, 7))
    imports = [it for it in ast.walk(tree) if isinstance(it, ast.Import | ast.ImportFrom)]
    names = {getattr(it, "module", it.names[0].name).partition(".")[0] for it in imports}
    assert names <= sys.stdlib_module_names


def test_arrays_cross_both_ways_without_numpys_pickles(interpreter):
    sent = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.float32(0.1), np.zeros((0, 2), bool)]
    assert b"numpy" not in guest.Writer(guest.tagged_data).written(sent)
    for given, back in zip(sent, interpreter.ask("built_in", "list", sent), strict=True):
        assert type(back) is type(given) and back.dtype == given.dtype
        assert np.array_equal(back, given)


@pytest.mark.parametrize(
    "space",
    [
        "Dict([('b', Discrete(3, start=-1)), ('a', Box(-np.inf, np.array([1, 2]), dtype=float))])",
        "Tuple([MultiDiscrete([2, 3], start=[1, 0]), MultiBinary([2, 2]), Sequence(Discrete(2))])",
    ],
)
def test_spaces_arrive_as_ours(interpreter, space):
    found, expected = evaluated(interpreter, space), eval(space, {**vars(spaces), "np": np})
    assert found == expected and repr(found) == repr(expected)


def test_subclasses_arrive_as_built_in_values(interpreter):
    made = "collections.defaultdict(lambda: 0, a=enum.IntEnum('E', 'x y').y, b={1: 2}.keys())"
    assert evaluated(interpreter, made) == {"a": 2, "b": [1]}


def test_an_object_is_kept_only_while_it_has_a_stand_in(interpreter):
    held = evaluated(interpreter, "type('Thing', (), {})()")
    reference = interpreter.ask("module", "weakref").ref(held)
    assert reference() is held
    del held
    assert reference() is None


def test_an_exception_keeps_its_class_its_text_and_its_place(interpreter, tmp_path):
    (file := tmp_path / "faulty.py").write_text("def fail():\n    return {}['key']\n")
    with pytest.raises(KeyError) as caught:
        interpreter.ask("module", str(file)).fail()
    assert described(caught.value) == f"KeyError: 'key' ({file}, line 2)"


def test_our_path_does_not_leak(tmp_path, monkeypatch):
    (tmp_path / "leaked.py").write_text("env = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match="cannot import leaked: No module named 'leaked'"):
        build_simulator(there("leaked"))


@pytest.mark.parametrize(
    "env_id",
    [
        "mpe2.simple_spread_v4",
        "pettingzoo.classic.tictactoe_v3",
        pytest.param("gym:lbforaging:Foraging-8x8-2p-2f-coop-v3", marks=pytest.mark.slow),
        pytest.param(f"{ROOT}/tests/support/interfaces.py:rllib_cues", marks=pytest.mark.slow),
    ],
)
def test_it_plays_as_in_our_own_interpreter(env_id, monkeypatch):
    monkeypatch.chdir(ROOT)

    def played(settings):
        with closing(make_env(settings, 1)) as env:
            env.seed(3)
            now, seen = env.reset(), [env.interface, env.spec.to_json()]
            for _ in range(60):
                step = env.step(now.legal.float().argmax(-1))
                now, ended = step.observation, step.terminated | step.truncated
                parts = (now.obs, now.state, now.legal, now.acting, step.reward, step.truncated)
                seen += [part.tolist() for part in parts]
                now = env.reset() if ended else now
        return seen

    assert played(there(env_id)) == played(EnvSettings(id=env_id, processes=True))


def test_gyms_old_interface_is_understood_and_prints_go_to_stderr(old, capfd):
    settings = there(f"{old}:Old", kwargs={"size": [3, 4]}, wrappers=f"{old}:Wrapper")
    with gathered_warnings() as warnings, closing(build_simulator(settings)) as simulator:
        assert simulator.reset(seed=5).observations["agent_1"].tolist() == [5, 1]
        outcome = simulator.step({"agent_0": 1, "agent_1": 0})
        assert (len(outcome.truncated), len(outcome.terminated)) == (2, 0)
        simulator.reset(None)
        outcome = simulator.step({"agent_0": 0, "agent_1": 0})
        assert (len(outcome.truncated), len(outcome.terminated)) == (0, 2)
    assert any("one `done`" in text for text in warnings)
    printed = capfd.readouterr()
    assert "a line" in printed.err and not printed.out


def test_two_agents_observations_are_not_taken_for_observations_and_an_info(old):
    with closing(build_simulator(there(f"{old}:Keyed"))) as simulator:
        assert simulator.reset(None).observations == {"agent_0": {"a": 0}, "agent_1": {"a": 1}}


def test_wrappers_and_a_config_take_effect(old):
    wrappers = [{f"{old}:scaled": {"by": "2.5"}}]
    settings = there(f"{old}:configured", kwargs={"size": (1, 1)}, wrappers=wrappers)
    with gathered_warnings(), closing(build_simulator(settings)) as simulator:
        assert simulator.reset(None).observations["agent_0"][1] == 1
        assert simulator.step({"agent_0": 0, "agent_1": 0}).rewards["agent_0"] == 2.5


def test_it_can_be_filmed(old):
    pictures = []
    camera = Camera(there(f"{old}:Old"), lambda picture, _: pictures.append(picture))
    with gathered_warnings(), closing(camera):
        camera.reset()
        camera.step(torch.zeros(1, 2, dtype=int))
    assert [(it.size, it.getpixel((0, 0))) for it in pictures] == [((6, 4), (7, 7, 7))] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"python": "/no/such/python"}, "env.python: /no/such/python does not exist"),
        ({"python": ROOT / "docs"}, "has no bin/python"),
        ({"python": ROOT / "README.md"}, "is not a program"),
        ({"python": "/bin/false"}, "did not start as Python 3.7"),
        ({"processes": False}, "processes cannot be false"),
        ({"wrappers": [print]}, "name the environment and its wrappers"),
        ({"id": "batched/simple_spread"}, "With env.python, an environment is"),
        ({"kwargs": {"sise": 3}}, "Did you mean 'size'"),
        ({"kwargs": {"size": object()}}, "cannot be passed to another interpreter"),
    ],
)
def test_what_cannot_work_is_refused(old, changes, message):
    with pytest.raises(InputError, match=message):
        build_simulator(there(f"{old}:Old", **changes))


def test_a_relative_path_starts_at_the_file_and_keeps_its_link(tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    assert (
        anchored({"env": {"python": "python"}}, tmp_path)["env"]["python"] == f"{tmp_path}/python"
    )


@pytest.mark.slow
def test_every_command_works_with_a_bare_virtual_environment(tmp_path):
    venv.create(tmp_path / "private-venv", symlinks=True)
    (tmp_path / "lamps.py").write_text(
        (ROOT / "tests/support/fragile.py").read_text()
        + "\nimport importlib.util\n"
        + "assert not any(map(importlib.util.find_spec, ['numpy', 'marl_rllib']))\n"
        + "Lamps.render = lambda self: [[[255 * self.lit] * 3] * 16] * 16\n"
    )
    experiment = {"env": {"id": "lamps.py:Lamps", "python": "private-venv"}, "steps": 3_000}
    experiment["algorithm"] = {"name": "ippo", "hidden": [16], "lr": 0.01, "batch_steps": 200}
    experiment["resources"] = {"envs": 2, "env_runners": 1}
    (tmp_path / "lamps.yaml").write_text(json.dumps(experiment))

    def marl(*arguments):
        path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        return succeeds(*arguments, cwd=tmp_path, env={"PYTHONPATH": path})

    assert json.loads(marl("check", "lamps.yaml", "--json"))["interface"] == "SMAC"
    marl("train", "lamps.yaml", "--out", "run")
    (tmp_path / "private-venv").rename(tmp_path / "private-venv-2")
    marl("resume", "run", "--steps", "4000", "--set", "env.python=private-venv-2")
    (tmp_path / "private-venv-2").rename(tmp_path / "private-venv")
    (team,) = json.loads(marl("evaluate", "run", "--episodes", "4", "--json"))["teams"].values()
    assert team["return"]["mean"] == 4  # random play earns 2
    marl("render", "run", "--out", "lamps.gif")
    marl("report", "run", "--episodes", "2", "--out", "report")
    marl("export", "run", "--out", "bundle")
    shared = [it for name in ("report", "bundle") for it in (tmp_path / name).rglob("*.*")]
    files = list(filter(Path.is_file, shared))
    assert files and not any(b"/private-venv" in it.read_bytes() for it in files)
    assert b"private-venv" not in b"".join(map(Path.read_bytes, (tmp_path / "bundle").glob("*.*")))
