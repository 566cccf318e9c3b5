"""Weights from another run, or from the last stage, compute what they learnt to."""

import pytest
import torch
import yaml

from marl_rllib.envs.loading.make import make_env
from marl_rllib.errors import InputError
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.stages import check_stages
from marl_rllib.experiment.starting import initial_weights
from marl_rllib.policy import store
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.training.collector import Collector
from marl_rllib.training.source import Players
from tests.support.making import shake

CUE = {"id": "tests.support.envs:Cue"}
SIDES = {"id": "tests.support.envs:Skirmish", "kwargs": {"teams": ["red", "blue"]}}
ISING = {"id": "batched/ising"}
HEADED = "tests.support.own_parts:Headed"


def planned(algorithm, env=CUE, **keys):
    return resolve(Experiment.parse({"env": env, "algorithm": algorithm, **keys}))


def source(folder, algorithm, env=CUE, **keys):
    plan = planned(algorithm, env, **keys)[1]
    methods = {name: plan.build_method(name) for name in plan.learning}
    for method in methods.values():
        shake(method)
        method.policy.normalizer.mean.fill_(0.5)
    store.write_description(folder, plan.spec, plan.describe_teams())
    weights = {name: method.state_dict() for name, method in methods.items()}
    store.write_weights(folder, ["last"], weights, 0)
    return str(folder)


def assert_computes_as(folder, experiment, plan):
    policies = {name: team.build_policy() for name, team in plan.teams.items()}
    batches = Collector(plan, make_env(plan.env, plan.copies), Players(policies)).collect().batches
    for name, weights in initial_weights(experiment, plan).items():
        method, before = plan.build_method(name), SavedPolicy.open(folder).policies[name]
        method.start_from(weights)
        with torch.no_grad():
            expected, found = (it.unroll(batches[name]) for it in (before, method.policy))
        torch.testing.assert_close(found, expected)


SETTINGS = [
    ("mappo", CUE, "activation", "tanh", "relu"),
    ("mappo", CUE, "layer_norm", True, False),
    ("qmix", CUE, "normalize_observations", False, True),
    ("iql", CUE, "hidden", [5], [6]),
    ("iql", CUE, "agent_id", False, True),
    ("iql", CUE, "communication", "attention", "none"),
    ("mat", CUE, "attention_heads", 2, 1),
    ("mfq", ISING, "neighborhood", "graph", "team"),
    ("qmix", CUE, "mixer", "damped", "paper"),
    (HEADED, CUE, "heat", 3.0, 1.0),
]


@pytest.mark.parametrize(("name", "env", "key", "was", "other"), SETTINGS)
def test_an_unstated_setting_is_the_sources_and_another_is_refused(
    tmp_path, name, env, key, was, other
):
    keys = {"init_from": source(tmp_path, {"name": name, key: was}, env), "resources": {"envs": 2}}
    experiment, plan = planned(name, env, **keys)
    assert experiment.algorithm[key] == was
    assert_computes_as(tmp_path, experiment, plan)
    with pytest.raises(InputError, match=rf"init_from: .*algorithm\.{key} is .*, and was "):
        initial_weights(*planned({"name": name, key: other}, env, **keys))


def test_the_sources_setting_beats_another_algorithms_default(tmp_path):
    folder = source(tmp_path, {"name": "iql", "layer_norm": False})
    experiment, plan = planned("pqn", init_from=folder)
    assert experiment.algorithm["layer_norm"] is False
    assert_computes_as(tmp_path, experiment, plan)


def test_a_preset_states_its_settings(tmp_path):
    paper = {"name": "qmix", "preset": "paper"}
    with pytest.raises(InputError, match="normalize_observations is False, and was True"):
        initial_weights(*planned(paper, init_from=source(tmp_path, "qmix")))


def test_settings_without_effect_on_the_weights_may_differ(tmp_path):
    free = {"encoder": "mlp", "attention_width": 8, "max_neighbors": 2, "lr": 0.1}
    made = planned({"name": "mappo", **free}, init_from=source(tmp_path, "mappo"))
    assert_computes_as(tmp_path, *made)


def test_each_team_inherits_from_its_own_source(tmp_path):
    teams = {"red": {"algorithm": {"activation": "tanh"}}, "blue": {"algorithm": {"hidden": [5]}}}
    folder = source(tmp_path, "ippo", SIDES, teams=teams)
    experiment, plan = planned("ippo", SIDES, init_from=folder, teams={"red": {}, "blue": {}})
    found = [(team.settings.activation, team.settings.hidden) for team in plan.teams.values()]
    assert found == [("tanh", (128, 128)), ("relu", (5,))]
    assert_computes_as(tmp_path, *resolve(experiment))


def test_the_sources_settings_beat_the_ones_that_we_would_choose(tmp_path):
    env = "batched/simple_spread"
    folder = source(tmp_path, {"name": "mappo", "encoder": "mlp"}, env)
    assert planned("mappo", env)[0].algorithm["encoder"] == "attention"
    experiment, plan = planned("mappo", env, init_from=folder)
    assert experiment.algorithm["encoder"] == "mlp" and initial_weights(experiment, plan)


def test_a_head_that_squashes_does_not_take_the_weights_of_one_that_does_not(tmp_path):
    env = CUE | {"kwargs": {"continuous": True}}
    with pytest.raises(InputError, match="log_std is absent"):
        initial_weights(*planned("iddpg", env, init_from=source(tmp_path, "ippo", env)))


def test_other_marks_on_the_same_observations_are_refused(tmp_path):
    def marked(*names):
        return CUE | {"entities": [1, *({"name": name, "size": 1} for name in names)]}

    attending = {"name": "iql", "encoder": "attention"}
    folder = source(tmp_path, attending, marked("food", "foe"))
    assert initial_weights(*planned("iql", marked("food", "foe"), init_from=folder))
    with pytest.raises(InputError, match=r"env\.entities"):
        initial_weights(*planned("iql", marked("foe", "food"), init_from=folder))


@pytest.mark.parametrize(("name", "env", "key", "was", "other"), SETTINGS)
def test_a_stage_cannot_change_what_the_weights_compute(name, env, key, was, other):
    stages = [{"step": 5, "algorithm": {"lr": 0.1}}, {"step": 9, "algorithm": {key: other}}]
    with pytest.raises(InputError, match=rf"stages\.1: .*cannot change.*algorithm\.{key} is"):
        check_stages(*planned({"name": name, key: was}, env, stages=stages))


def test_the_command_inherits_and_refuses_before_it_trains(marl, tmp_path):
    folder = source(tmp_path, {"name": "ippo", "activation": "tanh"})
    command = ["train", "--algo", "ippo", "--env", CUE["id"], "--set", f"init_from={folder}"]
    status, said, _ = marl(*command, "--dry-run")
    assert status == 0
    assert yaml.safe_load(said[said.index("format:") :])["algorithm"]["activation"] == "tanh"
    status, _, errors = marl(*command, "--set", "algorithm.activation=relu", "--dry-run")
    assert status == 2 and "algorithm.activation is relu, and was tanh" in " ".join(errors.split())


def test_scaling_that_is_switched_off_does_not_use_the_sources_statistics():
    trained, values = planned("mappo")[1].build_method("team"), torch.tensor([[100.0], [300.0]])
    for scaler in (trained.reward_scaler, trained.value_scaler):
        scaler.update(values, torch.ones(2, 1, dtype=torch.bool))
    off = {"normalize_rewards": False, "normalize_values": False, "reward_scale": 2}
    method = planned({"name": "mappo", **off})[1].build_method("team")
    method.start_from(trained.state_dict())
    assert method.reward_scaler(values).equal(2 * values)
    assert method.value_scaler(values).equal(values)
    assert method.value_scaler.restore(values).equal(values)
