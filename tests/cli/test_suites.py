"""Public suites and users' files, through the real command."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from marl_rllib.runs.folder import Run
from tests.support import interfaces
from tests.support.command import running, succeeds
from tests.support.paths import EXPERIMENTS, ROOT

pytestmark = pytest.mark.slow
SHORT = [
    "resources.envs=2",
    "algorithm.batch_steps=32",
    "evaluation={episodes: 1, max_episode_steps: 20}",
]
NOTEBOOK = """
from marl_rllib import VDNConfig
from tests.support.interfaces import ParallelCues

class Mine(ParallelCues):
    pass

for env in (Mine, lambda: Mine()):
    config = VDNConfig().environment(env).training(steps=200).env_runners(num_env_runners=1, envs=2)
    algo = config.build_algo()
    print("return", algo.train()["return/mean"] > 0)
    algo.stop()
"""


@pytest.mark.parametrize(
    "name",
    [
        "lbf",
        "rware",
        "simple_reference",
        "pursuit",
        "multiwalker",
        "pistonball",
        "knights_archers_zombies",
        "tictactoe",
        "highway",
        "hanabi",
        "overcooked",
    ],
)
def test_a_public_suite_trains_and_is_scored(marl, tmp_path, name):
    sets = [word for change in SHORT for word in ("--set", change)]
    arguments = [
        next(EXPERIMENTS.glob(f"*/{name}.yaml")),
        "--steps",
        128,
        *sets,
        "--debug",
        "--out",
        "run",
    ]
    with running("train", *arguments, cwd=tmp_path) as command:
        status, _, errors = command.finish()
    assert status == 0, errors
    last = list(Run(tmp_path / "run").trial().metrics())[-1]
    assert all(value > 0 for key, value in last.items() if key.endswith("/updates"))
    assert (
        json.loads(marl("evaluate", tmp_path / "run", "--episodes", 1, "--json")[1])["episodes"]
        == 1
    )


@pytest.mark.parametrize("name", ["smax", "vmas_navigation", "mamujoco"])
def test_a_suite_is_checked_trained_by_a_runner_resumed_exactly_scored_and_filmed(tmp_path, name):
    file = next(EXPERIMENTS.glob(f"*/{name}.yaml"))
    assert json.loads(succeeds("check", file, "--json", cwd=tmp_path))["steps"] > 0
    changes = [
        *SHORT,
        "resources.env_runners=1",
        "rollout.steps=16",
        "algorithm.lr_final_fraction=1",
    ]
    sets = [word for change in changes for word in ("--set", change)]
    succeeds("train", file, "--steps", 256, *sets, "--out", "whole", cwd=tmp_path)
    succeeds("train", file, "--steps", 128, *sets, "--out", "parts", cwd=tmp_path)
    succeeds("resume", "parts", "--steps", 256, cwd=tmp_path)
    whole, parts = (next(tmp_path.glob(f"{run}/*/*/policy/last.*")) for run in ("whole", "parts"))
    torch.testing.assert_close(load_file(parts), load_file(whole), rtol=0, atol=0)
    scores = json.loads(succeeds("evaluate", "parts", "--episodes", 2, "--json", cwd=tmp_path))
    assert scores["episodes"] == 2 and ("won" in scores["info"]) == (name == "smax")
    succeeds("render", "parts", "--out", "film.gif", cwd=tmp_path)
    with Image.open(tmp_path / "film.gif") as film:
        assert film.n_frames > 5


def test_a_class_or_factory_from_main_reaches_a_remote_runner():
    with running(python=["-c", NOTEBOOK], cwd=ROOT) as command:
        status, output, errors = command.finish()
    assert status == 0 and output.count("return True") == 2, errors


@pytest.mark.parametrize(
    ("ending", "runners", "alone"),
    [
        ("done", 1, False),
        ("failed", 0, False),
        ("failed", 1, False),
        ("interrupted", 1, False),
        ("interrupted", 0, True),
    ],
)
def test_a_file_beside_the_experiment_is_found_and_always_closed(tmp_path, ending, runners, alone):
    project, notes = tmp_path / "my prójèct", tmp_path / "notes"
    project.mkdir()
    notes.mkdir()
    (project / "helper.py").write_text(Path(interfaces.__file__).read_text())
    (project / "my_env.py").write_text("from helper import Lonely")
    kwargs = {
        "folder": str(notes),
        "alone": alone,
        "fails_after": 300 if ending == "failed" else 10**9,
    }
    experiment = {
        "env": {"id": "my_env:Lonely", "kwargs": kwargs},
        "algorithm": "qmix",
        "steps": 400 if ending == "done" else "1B",
        "resources": {"envs": 2, "env_runners": runners},
        "evaluation": {"every": 200, "episodes": 2},
    }
    (project / "it.yaml").write_text(json.dumps(experiment))
    with running("train", project / "it.yaml", "--out", "run", cwd=tmp_path) as command:
        if ending == "interrupted":
            command.wait_for(lambda: any(tmp_path.glob("run/trials/*/metrics.jsonl")))
            os.killpg(command.process.pid, signal.SIGINT)  # as Ctrl-C does
        status, output, errors = command.finish()
        assert not command.processes()
    assert status == {"done": 0, "failed": 1, "interrupted": 130}[ending], errors
    assert output.count("The joined observations stand in") == 1
    assert len(list(notes.glob("*.closed"))) >= 5 and not list(notes.glob("*.open"))
