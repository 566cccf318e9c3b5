"""`marl train` on a slow Python environment, with no settings."""

import json

import pytest
import yaml

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("algorithm", ["mappo", "qmix"])
def test_it_uses_processes_and_reports_every_step(marl_on_shared_ray, tmp_path, algorithm):
    (log := tmp_path / "log").mkdir()
    status, out, err = marl_on_shared_ray(
        *("train", "--algo", algorithm, "--env", "tests.support.paced:Jittery", "--steps", "10k"),
        *("--set", "env.kwargs.longest_wait=0.008", "--set", f"env.kwargs.log={log}"),
        *("--set", "resources.envs=4", "--out", tmp_path / "run"),
    )
    assert status == 0, err
    assert "Each copy runs in a process of its own" in out + err
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["resources"]
    assert (stored["envs"], stored["processes"], stored["overlap"]) == (4, 3, True)
    lines = (tmp_path / "run/trials/seed-0/metrics.jsonl").read_text().splitlines()
    last = json.loads(lines[-1])
    taken = sum(file.stat().st_size for file in log.iterdir())
    assert last["system/simulator_steps"] == taken
    assert taken - last["env_steps"] <= taken / 10
    assert last["evaluation/return/per_step"] > 0.9


def train(marl, tmp_path, env, *changes, steps="2k"):
    changes = ["resources.envs=3", "resources.processes=3", "algorithm.hidden=[8]", *changes]
    options = [part for change in changes for part in ("--set", change)]
    line = ["--algo", "ippo", "--env", f"tests.support.paced:{env}", "--steps", steps, *options]
    return marl("train", *line, "--out", tmp_path / "run")


def test_an_evaluation_that_outlasts_training_is_recorded(marl_on_shared_ray, tmp_path):
    every = ("evaluation.every=1000", "evaluation.episodes=8")
    status, _, err = train(marl_on_shared_ray, tmp_path, "SlowToEvaluate", *every)
    assert status == 0, err
    lines = (tmp_path / "run/trials/seed-0/metrics.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if "evaluation/return/mean" in row]
    assert [row.get("evaluation/env_steps", row["env_steps"]) // 1000 for row in rows] == [1, 2]


def test_an_exception_in_an_evaluation_stops_training_at_once(marl_on_shared_ray, tmp_path):
    every = ("evaluation.every=500", "evaluation.episodes=2", "env.kwargs.longest_wait=0.01")
    status, out, err = train(marl_on_shared_ray, tmp_path, "BrokenToEvaluate", *every, steps="1M")
    assert status == 1 and "no evaluations here" in out + err
    lines = (tmp_path / "run/trials/seed-0/metrics.jsonl").read_text().splitlines()
    assert len(lines) == 1  # that of the iteration which started it
