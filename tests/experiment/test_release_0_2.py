"""What version 0.2 stored must open whole.

The samples were made with commit 18c7aa7, from the experiment files beside them. Their paths were
made relative, and TensorBoard's files and the report's page and figures were left out.
played.json holds what that version's policies did.
"""

import csv
import json
import pickle
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import yaml
from ray.rllib.algorithms.algorithm import Algorithm
from safetensors.torch import load_file

from marl_rllib import config_class, load_policy
from marl_rllib.experiment.reader import read_experiment
from marl_rllib.migrations.policies import with_added_epsilon
from marl_rllib.runs.folder import Run
from tests.support.paths import SAMPLES

RELEASE = SAMPLES / "release-0.2"
PLAYED = json.loads((RELEASE / "played.json").read_text())
needs_supersuit = pytest.mark.skipif(not find_spec("supersuit"), reason="needs SuperSuit")
SAMPLED = pytest.param("sampled", marks=needs_supersuit)
RLLIB_SETTINGS = {
    "qmix": {"memory": "gru", "mixer_width": 4, "hypernet_layers": 1, "replay_steps": 300}
    | {"warmup_steps": 40, "steps_per_update": 20, "batch_steps": 20},
    "mappo": {"batch_steps": 90, "critic_hidden": [4], "activation": "tanh"},
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test works in a copy of the samples."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "samples"))
    return tmp_path / "samples"


def assert_plays_as_recorded(policy, name):
    for episode in PLAYED[name]:
        policy.reset()
        for step in episode:
            for agent, found in policy.probabilities(step["observations"]).items():
                np.testing.assert_allclose(found, step["probabilities"][agent], atol=1e-4)
            assert policy.act(step["observations"], sample=False) == step["actions"]


def assert_holds(found, stored):
    """`found` may have settings that came later."""
    if isinstance(stored, dict):
        for key, each in stored.items():
            assert_holds(found[key], each)
    else:
        assert found == stored


@pytest.mark.parametrize("name", PLAYED)
def test_a_policy_plays_as_it_did(name):
    assert_plays_as_recorded(load_policy(name), name)


@pytest.mark.parametrize("name", ["sampled", "turns"])
def test_a_bundle_plays_as_its_run_did(name):
    assert_plays_as_recorded(load_policy(f"{name}-bundle"), f"{name}-run")


@pytest.mark.parametrize("name", ["sampled", "turns"])
def test_a_run_is_exported_whole(marl, name):
    assert marl("export", f"{name}-run", "--out", "again")[0] == 0
    assert_plays_as_recorded(load_policy("again"), f"{name}-run")


@pytest.mark.parametrize("name", ["sampled", "turns", "turns-on-policy", "sweep"])
def test_a_run_keeps_its_settings(here, name):
    file = here / f"{name}-run" / "config.yaml"
    stored = yaml.safe_load(file.read_text())
    found = yaml.safe_load(read_experiment(file).to_yaml().replace(f"{here}/", ""))
    assert (stored.pop("format"), stored.pop("defaults"), found["format"]) == (1, 2, 3)
    assert stored.pop("tuned")  # its values are all written out
    assert_holds(found, stored)
    assert found["resources"]["processes"] == 0


@needs_supersuit
def test_a_run_is_scored_inside_its_wrappers(marl):
    """Random play earns 2. One wrapper flips the signs, so without it the policy earns less."""
    status, output, errors = marl("evaluate", "sampled-run", "--greedy", "--json")
    assert status == 0, errors
    assert json.loads(output)["return"]["mean"] > 2.3


@pytest.mark.parametrize("name", [SAMPLED, "turns", "turns-on-policy", "sweep"])
def test_a_run_goes_on_with_its_teams_and_settings(marl_on_shared_ray, here, name):
    run = here / f"{name}-run"
    before, teams = list(Run(run).trial().metrics()), Run(run).manifest["teams"]
    status, output, errors = marl_on_shared_ray("resume", run, "--steps", 480, "--debug")
    assert status == 0, output + errors
    after = list(Run(run).trial().metrics())
    assert after[: len(before)] == before and after[-1]["env_steps"] >= 480
    assert Run(run).manifest["teams"] == teams
    for team in teams:
        updates = f"loss/{team}/updates"
        assert after[-1][updates] > before[-1][updates]
        if name in ("turns", "sweep"):  # without its replay buffer, it would warm up again
            assert after[-1][updates] == (after[-1]["env_steps"] - 40) // 10
    (stored,) = (RELEASE / run.name).glob("trials/*/policy/policy.json")
    found = json.loads((here / stored.relative_to(RELEASE)).read_text())
    teams = json.loads(stored.read_text())["teams"]
    for section in (team["algorithm"] for team in teams.values()):
        if section.get("entropy_bonus", 0) is None:  # which stood for this
            section["entropy_bonus"] = 0.05
    assert_holds(found["teams"], teams)


@pytest.mark.parametrize("name", [SAMPLED, "turns", "sweep"])
def test_an_experiment_file_is_still_the_one_that_began_its_run(marl_on_shared_ray, name):
    arguments = ["train", f"{name}.yaml", "--out", f"{name}-run", "--resume", "--debug"]
    status, output, errors = marl_on_shared_ray(*arguments)
    assert status == 0, output + errors
    assert marl_on_shared_ray(*arguments, "--set", "algorithm.gamma=0.5")[0] == 2


def test_result_files_give_the_scores_that_their_report_had(marl, here):
    def scores(report):
        with (here / report / "scores.csv").open() as file:
            return sorted((row["method"], float(row["mean"])) for row in csv.DictReader(file))

    status, _, errors = marl("report", "report/results", "--out", "again")
    assert status == 0, errors
    assert scores("again") == scores("report") == [("iql", -0.2), ("mappo", 3.5)]


def test_a_report_may_be_written_over_an_old_one(marl):
    status, _, errors = marl("report", "turns-run", "--out", "report", "--episodes", 5)
    assert status == 0, errors


@pytest.mark.parametrize("way", ["from_checkpoint", "restore_from_path"])
@pytest.mark.parametrize(("name", "updates"), [("qmix", 9), ("mappo", 32)])
def test_an_rllib_checkpoint_goes_on_as_it_did(build, here, request, way, name, updates):
    """QMIX needs its replay buffer for that, and MAPPO the rows that it had gathered."""
    checkpoint = here / f"rllib-{name}"
    if way == "from_checkpoint":
        algorithm = Algorithm.from_checkpoint(str(checkpoint))
        request.addfinalizer(algorithm.stop)
    else:
        config = config_class(name)().environment("batched/two_step").evaluation(episodes=0)
        config.training(steps=2_000, hidden=[4], lr=0.01, **RLLIB_SETTINGS[name])
        algorithm = build(config.env_runners(envs=10, rollout_fragment_length=2).debugging(seed=1))
        algorithm.restore_from_path(str(checkpoint))
    algorithm.save_policy("policy")
    saved, restored = (load_file(each / "policy/last.safetensors") for each in (checkpoint, here))
    assert all(each.equal(restored[key]) for key, each in with_added_epsilon(saved).items())
    assert_plays_as_recorded(load_policy("policy"), checkpoint.name)
    *_, last = (algorithm.train() for _ in range(4))
    assert (last["env_steps"], last["training_iteration"]) == (220, 11)
    assert last["loss/team/updates"] == updates


def test_every_class_that_its_rllib_checkpoints_can_name_is_there():
    """The list is of what the pickles of all algorithms held, with each kind of team."""
    for line in (RELEASE / "rllib.classes").read_text().split():
        module, _, name = line.partition(":")
        assert callable(pickle.loads(f"c{module}\n{name}\n.".encode())), line
