"""Training with the real wandb client, offline or against a server on loopback."""

import shutil
import signal
from pathlib import Path

import imageio.v3 as imageio
import pytest

from marl_rllib import load_policy
from marl_rllib.runs.folder import Run
from tests.support.command import running, succeeds
from tests.support.paths import ENVS, SAMPLES
from tests.support.tuning import experiment_of
from tests.support.wandb import KEY, offline_logs, wandb_server

SMALL = {
    "name": "small",
    "env": {"id": "batched/simple_spread", "kwargs": {"N": 2, "max_cycles": 5}},
    "algorithm": {"name": "vdn", "hidden": [8], "batch_steps": 20, "steps_per_update": 40},
    "resources": {"envs": 8},
    "evaluation": {"every": 200, "episodes": 2},
    "steps": 400,
}
# Once, well after the checkpoint at step 200.
KILL = """
import os, pathlib, signal
from marl_rllib import MARLCallback

class Kill(MARLCallback):
    def on_train_result(self, *, algorithm, **kwargs):
        if algorithm.env_steps == 360 and not pathlib.Path("killed").exists():
            pathlib.Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
"""


def metrics(row):
    return {name: value for name, value in row.items() if not name.startswith("_")}


def holds_the_key(folder):
    return [f for f in folder.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]


def test_no_key_is_an_error_before_ray_or_the_run(marl, tmp_path, monkeypatch):
    monkeypatch.setattr("marl_rllib.launch.tuner.opened", None)
    arguments = ["--algo", "iql", "--env", "batched/matrix", "--out", tmp_path / "run"]
    status, _, errors = marl("train", *arguments, "--wandb", "mine")
    assert status == 2 and "Set WANDB_API_KEY" in errors and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--wandb", "team/project"], "A team goes in wandb.entity"),
        (["--set", f"wandb.api_key={KEY}"], "unknown key 'api_key'"),
        (["--set", "wandb.mode=ofline"], "Did you mean 'offline'?"),
    ],
)
def test_a_bad_section_is_refused(marl, arguments, message):
    status, _, errors = marl("train", "--algo", "iql", "--env", "batched/matrix", *arguments)
    assert status == 2 and message in errors and KEY not in errors, errors


@pytest.mark.parametrize("key", [KEY, ""])
def test_submit_sends_the_project_and_neither_needs_nor_sends_the_key(
    marl, tmp_path, monkeypatch, key
):
    sent = []

    class Client:
        def submit_job(self, **job):
            files = Path(job["runtime_env"]["working_dir"]).rglob("*.yaml")
            sent.extend([repr(job), *(file.read_text() for file in files)])

    monkeypatch.setattr("marl_rllib.launch.ray_jobs._client", lambda url: Client())
    monkeypatch.setenv("WANDB_API_KEY", key)
    arguments = ["--algo", "iql", "--env", "batched/matrix", "--out", "/run", "--code", tmp_path]
    assert (
        marl("submit", *arguments, "--wandb", "mine", "--address", "127.0.0.1", "--detach")[0] == 0
    )
    assert "project: mine" in sent[1] and KEY not in "".join(sent)


@pytest.mark.slow
def test_an_offline_run_that_is_killed_and_resumed_syncs_as_one(tmp_path):
    (tmp_path / "kill.py").write_text(KILL)
    private = {"algorithm": SMALL["algorithm"] | {"encoder_kwargs": {"token": "hunter2"}}}
    experiment_of(tmp_path, **SMALL | private, checkpoint={"every": 200}, callbacks="kill.py:Kill")
    offline = {"cwd": tmp_path, "env": {"WANDB_MODE": "offline"}}
    train = ["train", "it.yaml", "--wandb", "mine", "--seed", 3, "--debug", "--out", "run"]
    with running(*train, **offline) as command:
        assert command.finish()[0] == -signal.SIGKILL
        output = succeeds("resume", "run", "--steps", 600, "--debug", **offline)
        assert "wandb-core" not in {process.name() for process in command.processes()}
    assert "goes on from step 200" in output and "wandb sync" in output
    run = Run(tmp_path / "run")
    rows = {row["env_steps"]: row for row in run.trial().metrics()}
    first, second = offline_logs(run.path / "wandb")

    assert first.run.run_id == second.run.run_id
    assert (second.run.project, second.run.run_group) == ("mine", "small")
    assert (first.exit_code, second.exit_code, second.summary["state"]) == (255, 0, "done")
    assert [*first.history, *second.history] == list(rows) and max(first.history) == 320
    assert metrics(second.history[400]) == rows[400]
    assert [(each.glob_name, each.step_metric) for each in second.of("metric")][-1] == (
        "*",
        "env_steps",
    )
    config = second.config
    assert config["algorithm"]["encoder_kwargs"] == {"token": "<withheld>"}
    assert (config["seed"], config["steps"], config["algorithm"]["warmup_steps"]) == (3, 600, 8)

    video = second.file.parent / "files" / second.history[600]["evaluation/video/path"]
    assert len(imageio.imread(video, plugin="FFMPEG")) >= 5
    (artifact,) = second.of("artifact")
    (bundle,) = {Path(entry.local_path).parent for entry in artifact.manifest.contents}
    assert bundle.is_relative_to(run.path) and "best" in artifact.aliases
    seen = {"agent_0": [0.5] * 12, "agent_1": [-0.5] * 12}
    assert load_policy(bundle).act(seen) == load_policy(run.path).act(seen)

    with wandb_server() as server:
        account = {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY}
        succeeds("sync", "run/wandb", python=("-m", "wandb"), cwd=tmp_path, env=account)
    assert server.exit_codes == {first.run.run_id: 0}
    assert {video.read_bytes(), (bundle / "bundle.json").read_bytes()} <= {*server.files.values()}
    assert [row["env_steps"] for row in server.history(first.run.run_id)] == list(rows)


@pytest.mark.slow
def test_a_sweep_on_tune_groups_its_seeds_and_shows_what_failed(tmp_path):
    shutil.copy(ENVS, tmp_path / "mine.py")
    changes = {
        "env": "mine.py:Faulty",
        "resources": {"envs": 1},
        "steps": 500,
        "evaluation": {"every": 500, "episodes": 1},
        "seed": [0, 1],
        "tune": {"space": {"env.kwargs.after": [10_000, 300]}},
        "wandb": {"mode": "offline", "tags": "first"},
    }
    experiment_of(tmp_path, **SMALL | changes)
    output = succeeds("train", "it.yaml", "--out", "run", cwd=tmp_path, status=1)
    logs = {log.run.display_name: log for log in offline_logs(tmp_path / "run" / "wandb")}
    assert len({log.run.run_id for log in logs.values()}) == 4
    assert {
        name: (log.run.run_group, log.config["env"]["kwargs"]["after"], log.exit_code)
        for name, log in logs.items()
    } == {
        "small-000-seed-0": ("small-000", 10_000, 0),
        "small-000-seed-1": ("small-000", 10_000, 0),
        "small-001-seed-0": ("small-001", 300, 1),
        "small-001-seed-1": ("small-001", 300, 1),
    }
    failed = logs["small-001-seed-1"]
    assert failed.summary["state"] == "failed" and "simulator broke" in failed.summary["error"]
    assert "W&B: no video" in output  # this environment cannot draw itself


@pytest.mark.slow
def test_online_a_moved_run_continues_and_never_holds_the_key(tmp_path):
    experiment_of(tmp_path, **SMALL, wandb={"videos": 0})
    with wandb_server() as server:
        online = {"cwd": tmp_path, "env": {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY}}
        output = succeeds("train", "it.yaml", "--debug", "--out", "run", **online)
        shutil.rmtree(tmp_path / "run" / "wandb")  # the server knows where the run got to
        run = (tmp_path / "run").rename(tmp_path / "moved")
        output += succeeds("resume", run, "--steps", 600, "--debug", **online)
    (run_id,) = server.lines
    assert list(map(metrics, server.history(run_id))) == list(Run(run).trial().metrics())
    assert server.exit_codes == {run_id: 0} and "wandb sync" not in output
    assert "weights.safetensors" in server.files
    assert KEY not in output and holds_the_key(tmp_path) == []


@pytest.mark.slow
def test_a_finished_run_that_was_never_tracked_is_caught_up(tmp_path, monkeypatch):
    run = shutil.copytree(SAMPLES / "run-format-1", tmp_path / "run")
    with wandb_server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        succeeds("resume", run, "--set", "wandb.videos=0", cwd=tmp_path)
    (run_id,) = server.lines
    assert list(map(metrics, server.history(run_id))) == list(Run(run).trial().metrics())
    assert server.exit_codes == {run_id: 0} and "weights.safetensors" in server.files


@pytest.mark.slow
def test_a_run_that_was_deleted_there_is_sent_again_under_a_new_id(tmp_path):
    run = shutil.copytree(SAMPLES / "run-format-1", tmp_path / "run")
    with wandb_server() as server:
        online = {"cwd": tmp_path, "env": {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY}}
        succeeds("resume", run, "--set", "wandb.videos=0", **online)
        server.delete(first := next(iter(server.lines)))
        output = succeeds("resume", run, "--set", "wandb.videos=0", **online)
    assert "was deleted" in output and "no connection" not in output
    assert list(map(metrics, server.history(f"{first}-2"))) == list(Run(run).trial().metrics())


@pytest.mark.slow
def test_with_a_dead_server_training_finishes_and_is_kept_for_a_sync(tmp_path):
    experiment_of(tmp_path, **SMALL, wandb={"videos": 0})
    arguments = ["train", "it.yaml", "--debug", "--out", "run"]
    with running(*arguments, cwd=tmp_path, env={"WANDB_API_KEY": KEY}) as command:
        status, output, errors = command.finish()
        assert command.processes() == []
    assert status == 0 and "wandb sync" in output, output + errors
    assert output.index("400/400 steps") < output.index("no connection")
    (log,) = offline_logs(tmp_path / "run" / "wandb")
    assert (max(log.history), log.exit_code) == (400, 0)
    assert KEY not in output + errors and holds_the_key(tmp_path) == []


@pytest.mark.slow
def test_wandb_is_not_imported_unless_it_is_switched_on(tmp_path):
    experiment_of(tmp_path, **SMALL)
    python = ("-Ximporttime", "-m", "marl_rllib")
    with running("train", "it.yaml", "--debug", cwd=tmp_path, python=python) as command:
        status, _, imported = command.finish()
    assert status == 0 and " ray.tune\n" in imported and " wandb\n" not in imported
