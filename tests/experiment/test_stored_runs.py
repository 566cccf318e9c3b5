"""What a release stored must keep opening. The folders in tests/samples are never rewritten."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from marl_rllib import InputError, load_policy
from marl_rllib.experiment.reader import read_experiment
from marl_rllib.files import write_atomically
from marl_rllib.runs.checkpoints import Checkpoints
from marl_rllib.runs.folder import Run
from tests.support.paths import SAMPLES


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(SAMPLES / "run-format-1", tmp_path / "moved here")


def play_two_step(policy):
    policy.reset()
    stages = [np.array(stage, np.float32) for stage in ([1, 0, 0], [0, 0, 1])]
    first, second = (policy.act({"agent_0": stage, "agent_1": stage}) for stage in stages)
    return first["agent_0"], second


def test_format_1_opens_whole(run, marl):
    assert play_two_step(load_policy(run)) == (1, {"agent_0": 1, "agent_1": 1})
    assert read_experiment(run / "config.yaml").settings().memory == "gru"
    (row,) = json.loads(marl("status", run, "--json")[1])
    assert (row["trial"], row["state"], row["env_steps"], row["return"]) == (
        "seed-0",
        "done",
        10_016,
        8,
    )
    assert json.loads(marl("evaluate", run, "--json")[1])["return"]["mean"] == 8


def test_a_stored_sweep_opens_whole(tmp_path, marl):
    run = shutil.copytree(SAMPLES / "checkpoint-format-1", tmp_path / "run")
    (row,) = json.loads(marl("status", run, "--json")[1])
    assert (row["params"], row["env_steps"]) == ({"algorithm.lr": 0.01}, 400)
    assert json.loads(marl("evaluate", run, "--json")[1])["return"]["mean"] == row["return"]
    assert read_experiment(run / "best.yaml").settings().lr == 0.01
    checkpoint, faults = Checkpoints(Run(run).trial().path).newest()
    assert (sorted(checkpoint.files), faults) == (["learner-0", "replay-0", "runner-0"], [])


def test_loading_and_acting_import_neither_ray_nor_wandb(run):
    program = (
        "import sys, marl_rllib; marl_rllib.load_policy(sys.argv[1]).act({'agent_0': [1, 0, 0]});"
        "assert not {'ray', 'wandb'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, run]).returncode == 0


def test_act_answers_for_the_agents_it_is_given_and_names_strangers(run):
    policy = load_policy(run)
    assert policy.act({"agent_1": [0, 0, 1]}, {"agent_1": {"action_mask": [1, 0]}}) == {
        "agent_1": 0
    }
    with pytest.raises(InputError, match="unknown agent 'agent_7'"):
        policy.act({"agent_7": [0, 0, 1]})
    with pytest.raises(InputError, match=r"it has shape \(2,\)"):
        policy.act({"agent_0": [0, 1]})


@pytest.mark.parametrize("file", ["run.json", "trials/seed-0/policy/policy.json"])
def test_a_newer_format_asks_for_an_upgrade(run, file):
    (run / file).write_text((run / file).read_text().replace('"format": 1', '"format": 9'))
    with pytest.raises(InputError, match="has format 9"):
        load_policy(run)


def test_a_damaged_checkpoint_is_named_and_the_others_still_open(run):
    best = run / "trials/seed-0/policy/best.safetensors"
    best.write_bytes(best.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"best\.safetensors.* is damaged"):
        load_policy(run)
    assert play_two_step(load_policy(run, checkpoint="last"))[0] == 1


def test_a_run_whose_process_died_shows_as_interrupted(run):
    Run(run).trial().set_state("running")
    with (run / "trials/seed-0/metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 99')
    (row,) = Run(run).status()
    assert (row["state"], row["env_steps"]) == ("interrupted", 10_016)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    write_atomically(tmp_path / "file", "old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        write_atomically(tmp_path / "file", "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
