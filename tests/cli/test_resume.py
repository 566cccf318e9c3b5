"""Stopping, killing and resuming, with real processes."""

import re
import shutil
import signal

import pytest
from safetensors.torch import load_file

from marl_rllib.runs.checkpoints import Checkpoint
from marl_rllib.runs.folder import Run
from tests.support.command import running, succeeds
from tests.support.making import same
from tests.support.nodes import losable_nodes
from tests.support.paths import ENVS, ROOT, SAMPLES
from tests.support.tuning import experiment_of

SPREAD = {
    "env": {"id": "batched/simple_spread", "kwargs": {"max_cycles": 13}},
    "algorithm": {
        "name": "qmix",
        "hidden": [16],
        "memory": "gru",
        "batch_steps": 40,
        "steps_per_update": 40,
    },
    "rollout": {"steps": 5},
    "resources": {"envs": 8},
    "checkpoint": {"every": "2k"},
    "evaluation": {"every": "6k", "episodes": 4},
    "steps": "12k",
}
# Once, in the second checkpoint, it kills the driver after one file and before the manifest.
SABOTAGE = """
import os, pathlib, signal, time
from marl_rllib import MARLCallback
from marl_rllib.runs import checkpoints

class Sabotage(MARLCallback):
    def on_algorithm_init(self, **kwargs):
        write = checkpoints.write_json
        def instead(path, content):
            order = pathlib.Path(FOLDER, "kill")
            if order.exists():
                driver = int(order.read_text())
                order.unlink()
                os.kill(driver, signal.SIGKILL)
                time.sleep(600)
            write(path, content)
        checkpoints.write_json = instead
"""


def last_weights(run):
    return load_file(Run(run).trial().policy_folder / "last.safetensors")


def steps_done(run):
    return Run(run).status()[0]["env_steps"] if (run / "run.json").exists() else 0


def saved_step(run):
    whole = run.glob("trials/*/checkpoints/*/checkpoint.json")
    return max((int(file.parent.name[5:]) for file in whole), default=0)


@pytest.mark.slow
def test_stopped_moved_damaged_and_resumed_it_ends_as_an_unbroken_run(tmp_path, marl):
    experiment_of(tmp_path, **SPREAD)
    succeeds("train", "it.yaml", "--debug", "--out", "unbroken", cwd=tmp_path)
    with running("train", "it.yaml", "--out", "run", cwd=tmp_path) as command:
        command.wait_for(lambda: saved_step(tmp_path / "run") >= 2_000)
        status, _, errors = marl("resume", tmp_path / "run")
        assert status == 2 and "Another process is writing" in errors
        command.process.send_signal(signal.SIGTERM)
        assert command.finish()[0] == 130
    run = (tmp_path / "run").rename(tmp_path / "moved hére")
    assert 2_000 < saved_step(run) == steps_done(run) < 12_000
    newest = run / f"trials/seed-0/checkpoints/step-{saved_step(run)}"
    file = newest.parent / "replay" / Checkpoint.read(newest).all_pieces()[-1].name
    file.write_bytes(file.read_bytes()[:-9])
    assert f"is damaged: replay/{file.name}" in succeeds("resume", run, cwd=ROOT)
    assert same(last_weights(run), last_weights(tmp_path / "unbroken"))
    steps = [row["env_steps"] for row in Run(run).trial().metrics()]
    assert steps == sorted(set(steps)) and len(list(run.glob("trials/*/checkpoints/step-*"))) == 2

    assert "has finished" in marl("resume", run)[1]
    assert f"above the {steps[-1]:,} steps done" in marl("resume", run, "--steps", "5k")[2]
    succeeds(
        "resume", run, "--steps", "13k", "--set", "resources={env_runners: 1, envs: 4}", cwd=ROOT
    )
    last = Run(run).trial().latest()
    assert 13_000 <= last["env_steps"] < 13_000 + 4 * 5  # within a collection
    assert last["loss/team/q/lr"] == pytest.approx(4e-5)


@pytest.mark.slow
def test_losing_a_runner_a_learner_a_node_and_the_driver_costs_one_interval_at_most(tmp_path):
    (tmp_path / "sabotage.py").write_text(f"FOLDER = {str(tmp_path)!r}\n{SABOTAGE}")
    shutil.copy(ENVS, tmp_path / "mine.py")
    experiment_of(
        tmp_path,
        env="mine.py:Cue",
        algorithm={"name": "vdn", "hidden": [16], "batch_steps": 40, "steps_per_update": 40},
        resources={"envs": 8, "env_runners": 1, "learners": 2},
        checkpoint={"every": "2k"},
        evaluation={"every": "4k", "episodes": 16},
        callbacks="sabotage.py:Sabotage",
        steps="1M",
    )
    run = tmp_path / "run"

    def lose(kill):
        """Waits until training has got further than it was."""
        before = steps_done(run)
        kill()
        command.wait_for(lambda: steps_done(run) > before + 4_000)
        return before

    def kill_worker(title):
        next(p for p in cluster.processes() if p.cmdline()[0].startswith(f"ray::{title}")).kill()

    with losable_nodes() as cluster:
        joined = {"cwd": tmp_path, "env": cluster.environment}
        with running(
            "train", "it.yaml", "--address", cluster.address, "--out", run, **joined
        ) as command:
            command.wait_for(lambda: saved_step(run))
            lose(lambda: kill_worker("JointEnvRunner"))
            reached = [
                lose(lambda: kill_worker("_WrappedExecutable")),
                lose(cluster.replace_worker),
            ]
            (tmp_path / "kill").write_text(str(command.process.pid))
            status, output, _ = command.finish()
        assert status == -signal.SIGKILL and output.count("lost a process or a node") == 2
        reached.append(steps_done(run))
        total = reached[-1] + 4_000
        output += succeeds("resume", run, "--steps", total, "--address", cluster.address, **joined)
    assert f"The checkpoint at step {reached[-1]:,} was never finished" in output
    resumed = [
        int(each.replace(",", "")) for each in re.findall(r"goes on from step ([\d,]+)", output)
    ]
    assert all(now >= before - 2_000 for before, now in zip(reached, resumed, strict=True))
    (row,) = Run(run).status()
    assert (row["state"], row["env_steps"], row["return"]) == ("done", total, 5)


@pytest.mark.slow
def test_a_folder_that_a_node_cannot_see_is_refused_and_makes_no_run(tmp_path):
    (hidden := tmp_path / "local").mkdir()
    with losable_nodes(hidden=hidden) as cluster:
        arguments = ["--algo", "iql", "--env", "batched/matrix", "--address", cluster.address]
        with running(
            "train", *arguments, "--out", hidden / "run", cwd=tmp_path, env=cluster.environment
        ) as command:
            status, _, errors = command.finish()
    assert status == 2 and "1 of the cluster's 2 nodes" in errors and not any(hidden.iterdir())


@pytest.mark.slow
def test_a_stored_checkpoint_of_format_1_resumes(tmp_path):
    run = shutil.copytree(SAMPLES / "checkpoint-format-1", tmp_path / "run")
    before = Run(run).trials[0].latest()
    assert "goes on from step 400" in succeeds(
        "resume", run, "--steps", 600, "--debug", cwd=tmp_path
    )
    after = Run(run).trials[0].latest()
    assert after["loss/team/updates"] == before["loss/team/updates"] + 200 // 20


@pytest.mark.slow
def test_a_new_run_starts_from_anothers_weights(tmp_path):
    old = SAMPLES / "run-format-1"
    changes = ["--set", f"init_from={old}", "--set", "algorithm.lr=1e-9", "--steps", 64]
    succeeds("train", old / "config.yaml", *changes, "--debug", "--out", "run", cwd=tmp_path)
    assert Run(tmp_path / "run").status()[0]["return"] == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--steps", "20k"], "has no checkpoint to extend"),
        (["--set", "algorithm.lr=1"], "can change only resources"),
        (["--steps", "soon"], "should be a whole number"),
    ],
)
def test_what_cannot_be_resumed_is_refused(marl, tmp_path, arguments, message):
    run = shutil.copytree(SAMPLES / "run-format-1", tmp_path / "run")
    status, _, errors = marl("resume", run, *arguments)
    assert status == 2 and message in errors


def test_weights_of_another_shape_are_refused_before_training(marl):
    old = SAMPLES / "run-format-1"
    changes = ["--set", f"init_from={old}", "--set", "algorithm.hidden=[3]", "--dry-run"]
    status, _, errors = marl("train", old / "config.yaml", *changes)
    assert status == 2 and "init_from: the policies differ" in errors
