"""Experiment files of earlier formats open, and a run that stored one keeps what it had."""

import json

import pytest
import yaml

from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import read_experiment, read_stored
from marl_rllib.experiment.resolution import resolve
from marl_rllib.launch.sweeps import of_setting
from tests.support.paths import SAMPLES

SWEEP = SAMPLES / "release-0.2/sweep-run/config.yaml"
FIRST_RUN = SAMPLES / "recurrent-replay-format-1/config.yaml"
DEFAULTS_0_2 = json.loads((SAMPLES / "release-0.2/defaults.json").read_text())
GAME = f"{SAMPLES}/release-0.2/games.py:Signs"


@pytest.fixture
def file_of(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def file_of(data):
        (tmp_path / "old.yaml").write_text(yaml.safe_dump(data))
        return tmp_path / "old.yaml"

    return file_of


@pytest.mark.parametrize(("name", "key"), [("qmix", "bound_targets"), ("maddpg", "sample_targets")])
def test_a_sweep_from_before_a_setting_existed_goes_on_without_it(file_of, name, key):
    swept = {"algorithm": {"name": "iql"}, "tune": {"space": {"algorithm.name": {"grid": [name]}}}}
    stored = yaml.safe_load(FIRST_RUN.read_text()) | swept
    stored["env"] |= {"id": "batched/two_step", "kwargs": {}}
    trial = of_setting(read_stored(file_of(stored)), {"algorithm.name": name})
    resolved = resolve(trial)[0]
    assert resolved.algorithm[key] is False
    assert "defaults_of" not in resolved.to_yaml()


@pytest.mark.parametrize(("defaults", "bounded"), [(1, False), (2, True)])
def test_a_files_defaults_still_hold_and_are_saved_with_it(file_of, defaults, bounded):
    given = {"env": "batched/two_step", "algorithm": "qmix", "defaults": defaults}
    stored = yaml.safe_load(read_experiment(file_of(given)).to_yaml(in_full=False))
    assert stored["format"] == 3 and "defaults" not in stored
    assert resolve(read_experiment(file_of(stored)))[0].algorithm["bound_targets"] is bounded


@pytest.mark.parametrize("tuned", [True, False])
def test_an_old_file_may_still_say_tuned(file_of, tuned):
    given = {"env": "batched/lbf-8x8-2p-2f", "algorithm": "ippo"}
    assert read_experiment(file_of(given | {"tuned": tuned})) == read_experiment(file_of(given))
    with pytest.raises(InputError, match="unknown key 'tuned'"):
        read_experiment(file_of(given | {"tuned": tuned, "format": 3}))


def test_defaults_is_no_setting_of_todays_format(file_of):
    given = {"env": "batched/two_step", "algorithm": "qmix"}
    with pytest.raises(InputError, match="unknown key 'defaults'"):
        read_experiment(file_of(given | {"format": 2, "defaults": 1}))
    with pytest.raises(InputError, match="unknown key 'defaults'"):
        read_experiment(file_of(given), [("defaults", 1)])


@pytest.mark.parametrize(
    ("in_processes", "runners", "copies", "processes"),
    [(None, 0, 16, 0), (None, 2, 16, 0), (True, 0, 4, 4)],
)
def test_a_sweeps_trials_are_placed_and_evaluated_as_they_were(
    file_of, monkeypatch, in_processes, runners, copies, processes
):
    monkeypatch.setattr("marl_rllib.planning.workers._repays_processes", lambda *_: True)
    stored = yaml.safe_load(SWEEP.read_text()) | {"steps": 10_000}
    stored["env"] |= {"id": GAME, "processes": in_processes}
    stored["resources"] |= {"envs": None, "env_runners": runners}
    stored["evaluation"] |= {"every": None, "episodes": None}
    plan = resolve(of_setting(read_stored(file_of(stored)), {}), cores=8)[1]
    assert (plan.copies, plan.processes, plan.overlap) == (copies, processes, False)
    assert (plan.evaluate_every, plan.evaluation_episodes) == (500, 8)
    assert (plan.env.timeout or 0) > 86_400 if in_processes else plan.env.timeout is None


@pytest.mark.parametrize("case", DEFAULTS_0_2, ids=lambda it: f"{it['algorithm']} {it['steps']}")
def test_a_sweeps_trial_that_had_not_begun_takes_the_old_defaults(file_of, case):
    stored = yaml.safe_load(SWEEP.read_text()) | {key: case[key] for key in ("algorithm", "steps")}
    stored["env"] |= {"id": "batched/simple_spread", "kwargs": case["kwargs"], "wrappers": []}
    found = resolve(of_setting(read_stored(file_of(stored)), {}))[0].algorithm
    had = dict(case["settings"])
    if "entropy_bonus" in had and had["entropy_bonus"] is None:  # which stood for these
        had["entropy_bonus"] = 0.005 if case["kwargs"] else 0.05
    if case["kwargs"] and "target_entropy" in had:
        had["target_entropy"] = -1.0  # likewise
    assert {key: found[key] for key in had} == had
    added = {key: found[key] for key in found.keys() - had.keys()}
    share = added.pop("own_reward_share", {"start": 0, "end": 0})
    added.pop("priority_correction", None)
    as_before = {"action_parts": False, "priority": 0, "teammates": "replayed", "optimistic": False}
    as_before |= {"imitation": None, "magnet": 0, "magnet_lag": 0.05, "advantage_floor": 0}
    assert added.items() <= as_before.items() and share["start"] == share["end"] == 0


def test_an_old_sweeps_best_file_trains_as_its_winner_did(file_of):
    best = yaml.safe_load(SWEEP.with_name("best.yaml").read_text()) | {
        "env": "batched/simple_spread"
    }
    found = resolve(read_experiment(file_of(best)))[0].algorithm
    assert (found["encoder"], found["layer_norm"], found["gamma"]) == ("auto", False, 0.9)


def test_an_old_sweep_of_a_users_algorithm_keeps_that_ones_defaults_too(file_of, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from marl_rllib import method_class\n"
        "class Mine(method_class('mappo')):\n"
        "    class Settings(method_class('mappo').Settings):\n"
        "        lr: float = 0.125\n"
    )
    stored = yaml.safe_load(SWEEP.read_text()) | {"algorithm": {"name": f"{tmp_path}/mine.py:Mine"}}
    stored["env"] |= {"id": "batched/simple_spread", "kwargs": {}, "wrappers": []}
    found = resolve(of_setting(read_stored(file_of(stored)), {}))[0].algorithm
    assert (found["lr"], found["hidden"], found["encoder"]) == (0.125, [64, 64], "auto")


@pytest.mark.parametrize("version", [2, 3])
def test_the_sample_of_each_later_format_keeps_its_settings(version):
    file = SAMPLES / f"experiment-format-{version}.yaml"
    found = yaml.safe_load(resolve(read_experiment(file))[0].to_yaml())
    for key, stored in yaml.safe_load(file.read_text()).items():
        if isinstance(stored, dict):  # which may have gained settings, or had a null filled in
            assert {k: v for k, v in stored.items() if v is not None}.items() <= found[key].items()
        elif key not in ("format", "tuned"):
            assert stored == found[key]
