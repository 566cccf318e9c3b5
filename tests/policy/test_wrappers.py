"""A loaded policy puts its run's wrappers around an environment, or says that they are missing."""

import runpy
import shutil
from functools import partial

import numpy as np
import pytest

from marl_rllib import InputError, load_policy
from marl_rllib.play.export import export_bundle
from tests.support.deploying import save
from tests.support.envs import Skirmish
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.filterwarnings("error:This policy was trained behind")
RELEASE = SAMPLES / "release-0.2"
OWN = """
import pathlib
pathlib.Path(__file__).with_suffix(".ran").touch()

def tagged(env, tag, login=None):
    env.tags = [*getattr(env, "tags", ()), (tag, login)]
    return env
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return f"{tmp_path}/own.py:tagged"


def saved_behind(folder, *wrappers):
    return save(folder, "iql", trial={"env": {"id": Skirmish, "wrappers": wrappers}})


def test_a_policy_applies_its_wrappers_in_order(tmp_path, own):
    saved = saved_behind(tmp_path / "saved", {own: {"tag": 1}}, {own: {"tag": 2, "login": "ada"}})
    policy = load_policy(saved)
    env = policy.wrap(Skirmish())
    assert env.tags == [(1, None), (2, "ada")]
    assert policy.act(*env.reset()) and policy.batch(1).act(*zip(env.reset(), strict=True))


def test_acting_without_them_warns_unless_the_user_has_seen_to_them(tmp_path, own):
    saved, moment = saved_behind(tmp_path / "saved", {own: {"tag": 1}}), Skirmish().reset()
    export_bundle(str(saved), tmp_path / "bundle")
    for source in (saved, tmp_path / "bundle"):
        with pytest.warns(UserWarning, match=r"wrappers tagged.*policy\.wrap\(env\)") as caught:
            load_policy(source).act(*moment)
        assert caught[0].filename == __file__
        assert load_policy(source, wrapped=True).act(*moment)


def test_a_policy_without_wrappers_gives_the_environment_back(tmp_path):
    env = Skirmish()
    assert load_policy(saved_behind(tmp_path)).wrap(env) is env


def test_a_bundle_runs_no_code_unasked_and_holds_no_text(tmp_path, own):
    saved = saved_behind(tmp_path / "saved", {own: {"tag": 1, "login": "hunter2"}})
    export_bundle(str(saved), bundle := tmp_path / "bundle")
    text = (bundle / "bundle.json").read_text()
    assert "hunter2" not in text and str(tmp_path) not in text
    policy = load_policy(bundle)
    with pytest.raises(InputError, match="does not import unasked"):
        policy.wrap(Skirmish())
    with pytest.raises(InputError, match="withhold login"):
        policy.wrap(Skirmish(), {"tagged": own})
    with pytest.raises(InputError, match="unknown wrapper 'taged'"):
        policy.wrap(Skirmish(), {"taged": own})
    tagged = partial(runpy.run_path(str(tmp_path / "own.py"))["tagged"], login="mine")
    assert policy.wrap(Skirmish(), {"tagged": tagged}).tags == [(1, "mine")]


def test_a_wrapper_inside_the_policys_folder_is_not_run_unasked(tmp_path, own):
    folder = tmp_path / "saved"
    description = saved_behind(folder, {own: {"tag": 1}}) / "policy.json"
    shutil.copy(tmp_path / "own.py", folder)
    description.write_text(description.read_text().replace(own, f"{folder}/own.py:tagged"))
    with pytest.raises(InputError, match="does not import unasked"):
        load_policy(folder).wrap(Skirmish())
    assert not (folder / "own.ran").exists()


def test_a_wrapper_that_was_passed_as_an_object_is_asked_for(tmp_path, own):
    tagged = runpy.run_path(str(tmp_path / "own.py"))["tagged"]
    policy = load_policy(saved_behind(tmp_path / "saved", partial(tagged, tag=7)))
    with pytest.raises(InputError, match="tagged is your own code"):
        policy.wrap(Skirmish())
    assert policy.wrap(Skirmish(), {"tagged": tagged}).tags == [(7, None)]


@pytest.mark.parametrize("name", ["sampled-run", "sampled-bundle"])
def test_the_first_formats_apply_their_wrappers_too(name):
    pytest.importorskip("supersuit")
    games = runpy.run_path(str(RELEASE / "games.py"))
    policy = load_policy(RELEASE / name)
    plain = games["Signs"]().reset(seed=0)[0]["agent_0"]
    seen = policy.wrap(games["Signs"](), {"Scaled": games["Scaled"]}).reset(seed=0)[0]
    np.testing.assert_allclose(seen["agent_0"], [0, 0, *(-3 * plain)])
    assert policy.act(seen).keys() == seen.keys()
