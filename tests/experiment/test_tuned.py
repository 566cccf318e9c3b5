import pytest
import yaml

from marl_rllib.errors import InputError
from marl_rllib.experiment import tuned
from marl_rllib.experiment.reader import parse_change, read_experiment
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.resuming import checksum

TASKS = {
    "lbf": "batched/lbf-8x8-2p-2f",
    "rware": "batched/rware-tiny-2ag",
    "smax": "smax/3m",
    "vmas": "vmas/balance",
    "mamujoco": "mamujoco/Hopper-3x1",
}
FORAGING = ("env=batched/lbf-8x8-2p-2f", "algorithm=ippo")


def read(*changes, file=None):
    return read_experiment(file, map(parse_change, changes))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (not name.startswith(("lbf", "rware"))))
        for name in tuned.FILES
    ],
)
def test_an_algorithm_and_an_environment_alone_run_with_all_of_their_file(name):
    suite, algorithm = name.split("_")
    experiment = read(f"env={TASKS[suite]}", f"algorithm={algorithm}")
    by_hand = read(
        f"env={TASKS[suite]}", f"algorithm={algorithm}", "tuned=false", file=tuned.FILES[name]
    )
    assert experiment == by_hand.model_copy(update={"tuned": True})
    assert not resolve(experiment)[1].warnings


def test_what_is_given_holds_even_where_it_equals_the_general_default():
    experiment = read(*FORAGING, "steps=1M", "algorithm.memory=none", "resources.envs=null")
    assert (experiment.steps, experiment.resources.envs) == (1_000_000, None)
    assert (experiment.settings().memory, experiment.settings().last_action) == ("none", True)


@pytest.mark.parametrize(
    "changes",
    [
        ["tuned=false"],
        ["env=batched/simple_spread"],
        ["env=gym:lbforaging:Foraging-8x8-2p-2f-v3"],
        ["algorithm=ia2c"],
        ["teams.agent.algorithm.preset=paper"],
        ["algorithm={name: mappo, preset: paper}"],
        ["tune.space={algorithm.name: [ippo, iql]}"],
        ["tune.space={algorithm: [{name: ippo}, {name: iql}]}"],
        ["tune.space={env: [batched/lbf-8x8-2p-2f, batched/rware-tiny-2ag]}"],
    ],
)
def test_other_experiments_keep_the_general_defaults(changes):
    experiment = read(*FORAGING, *changes)
    assert experiment.algorithm.keys() <= {"name", "preset"}
    assert (experiment.steps, experiment.resources.envs) == (1_000_000, None)


@pytest.mark.parametrize(
    "change",
    [
        "env=Batched/LBF-8x8-2p-2f",
        "algorithm=IPPO",
        "tune.space={env.id: [batched/lbf-8x8-2p-2f, batched/lbf-9x9-2p-2f], algorithm.lr: [1, 2]}",
    ],
)
def test_another_spelling_or_a_sweep_within_the_suite_is_tuned(change):
    assert read(*FORAGING, change).settings().memory == "gru"


def test_a_stored_sweep_keeps_the_defaults_that_it_began_with(tmp_path):
    stored = yaml.safe_load(read(*FORAGING, "tuned=false").to_yaml())
    del stored["tuned"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    assert read(file=tmp_path / "config.yaml").algorithm == {"name": "ippo"}


@pytest.mark.slow
def test_a_tuned_setting_that_does_not_fit_says_where_it_came_from():
    with pytest.raises(InputError, match=r"tuned: false.*algorithm\.encoder"):
        resolve(read("env=smax/3m", "algorithm=mappo", "env.kwargs.observation_type=conic"))


def test_train_says_when_it_takes_tuned_settings(marl):
    line = ("train", "--algo", "ippo", "--env", "batched/lbf-8x8-2p-2f", "--dry-run")
    assert "tuned for this suite" in marl(*line)[1]
    assert "tuned for this suite" not in marl(*line, "--set", "tuned=false")[1]


def test_an_algorithm_that_only_a_team_names_is_tuned_too():
    experiment = read("env=batched/lbf-8x8-2p-2f", "teams.agent=ippo")
    assert (experiment.algorithm_name, experiment.settings().memory) == ("ippo", "gru")


@pytest.mark.parametrize("within", ["{}=5000", "tune.space={{{}: [5000, 6000]}}"])
def test_a_given_key_removes_the_tuned_one_that_would_overrule_it(within):
    robot = ("env=mamujoco/Hopper-3x1", "algorithm=masac")
    assert read(*robot).evaluation.episodes and read(*robot).settings().replay_steps
    assert read(*robot, within.format("evaluation.steps")).evaluation.episodes is None
    assert read(*robot, within.format("algorithm.replay_gib")).settings().replay_steps is None


def test_resume_knows_its_run_after_the_tuned_settings_have_changed(monkeypatch, tmp_path):
    before = checksum(read(*FORAGING), tmp_path)
    monkeypatch.setitem(tuned.FILES, "lbf_ippo", tuned.FILES["rware_ippo"])
    assert read(*FORAGING).settings().memory == "none"
    assert checksum(read(*FORAGING), tmp_path) == before
    assert checksum(read(*FORAGING, "steps=5"), tmp_path) != before
