"""Whole sweeps, through the real command."""

import json

import pytest

from marl_rllib.runs.folder import Run
from tests.support.command import succeeds
from tests.support.paths import ENVS
from tests.support.tuning import experiment_of

pytestmark = pytest.mark.slow
CUE = {
    "env": f"{ENVS}:Cue",
    "algorithm": {"name": "vdn", "hidden": [16], "batch_steps": 40, "lr_final_fraction": 1},
    "resources": {"envs": 8},
    "evaluation": {"every": 400, "episodes": 16},
}


def states(folder):
    return [row["state"] for row in Run(folder / "run").status()]


def test_a_failed_trial_stops_no_other_and_the_best_setting_is_ready_to_train(tmp_path, marl):
    space = {"env": [CUE["env"], f"{ENVS}:Faulty"], "algorithm.lr": [1e-9, 0.02]}
    experiment_of(tmp_path, **CUE, steps="4k", tune={"space": space, "target": 5, "concurrency": 2})
    output = succeeds("train", "it.yaml", "--out", "run", cwd=tmp_path, status=1)
    rows = json.loads(marl("status", tmp_path / "run", "--json")[1])
    assert [row["state"] for row in rows] == ["done", "done", "failed", "failed"]
    assert rows[0]["env_steps"] == 4_000 > rows[1]["env_steps"]  # it met the target
    assert "starts again" not in output and "marl train run/best.yaml" in output
    assert json.loads(marl("evaluate", tmp_path / "run", "--json")[1])["trial"] == "001-seed-0"
    assert "lr: 0.02\n" in marl("train", tmp_path / "run" / "best.yaml", "--dry-run")[1]


def test_asha_stops_a_weak_trial_and_a_time_limit_leaves_the_sweep_to_resume(tmp_path):
    tune = {"space": {"algorithm.lr": [0.02, 1e-9]}, "scheduler": "asha", "interval": 2_000}
    experiment_of(tmp_path, **CUE, steps="4k", tune={**tune, "concurrency": 1})
    output = succeeds(
        "train", "it.yaml", "--set", "tune.minutes=0.02", "--out", "run", cwd=tmp_path
    )
    assert "Out of time" in output and states(tmp_path) == ["interrupted"] * 2
    succeeds("resume", "run", "--set", "tune.minutes=null", cwd=tmp_path)
    assert states(tmp_path) == ["done", "stopped"]
    assert Run(tmp_path / "run").status()[1]["env_steps"] == 2_000


def test_optuna_gives_each_setting_all_seeds(tmp_path):
    tune = {
        "space": {"algorithm.lr": {"log_uniform": [1e-3, 1e-1]}},
        "search": "optuna",
        "samples": 2,
    }
    experiment_of(tmp_path, **CUE, steps=400, seed=[0, 1], tune=tune)
    succeeds("train", "it.yaml", "--out", "run", cwd=tmp_path)
    trials = Run(tmp_path / "run").trials
    rates = [trial.latest()["loss/team/q/lr"] for trial in trials]
    assert rates[0] == rates[1] != rates[2] == rates[3] == trials[3].params["algorithm.lr"]


def test_pbt_gives_a_weak_trial_a_strong_ones_weights_and_new_values(tmp_path):
    space = {"algorithm.lr": [0.02, 1e-9], "algorithm.epsilon": {"uniform": [0.1, 0.5]}}
    tune = {"space": space, "scheduler": "pbt", "interval": "6k", "concurrency": 2, "samples": 1}
    experiment_of(tmp_path, **CUE, steps="24k", tune=tune)
    succeeds("train", "it.yaml", "--out", "run", cwd=tmp_path)
    weak = Run(tmp_path / "run").trials[1]
    rows, params = list(weak.metrics()), weak.params
    assert rows[0]["loss/team/q/lr"] == 1e-9 and rows[-1]["evaluation/return/mean"] == 5
    assert rows[-1]["loss/team/q/lr"] == params["algorithm.lr"]
    explored = rows[-1]["loss/team/exploration"]
    assert (
        explored == pytest.approx(params["algorithm.epsilon"]) != rows[0]["loss/team/exploration"]
    )
    steps = [row["env_steps"] for row in rows]
    assert steps == sorted(set(steps)) and not (tmp_path / "run" / "tune").exists()
