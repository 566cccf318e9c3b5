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
