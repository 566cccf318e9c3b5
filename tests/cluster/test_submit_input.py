"""What `marl submit` refuses before a job exists."""

import subprocess
import sys

import pytest

from tests.support.cluster import free_port

EXPERIMENT = "exp.yaml"


@pytest.fixture
def nowhere(tmp_path, monkeypatch):
    """An address of this machine where nothing listens."""
    (tmp_path / "project").mkdir()
    (tmp_path / "far.py").write_text("")
    (tmp_path / "project" / EXPERIMENT).write_text("{env: batched/matrix, algorithm: qmix}")
    monkeypatch.chdir(tmp_path / "project")
    return f"http://127.0.0.1:{free_port()}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([EXPERIMENT], "--out should be an s3:// or gs:// URI"),
        ([EXPERIMENT, "--out", "runs/a"], "absolute path"),
        ([EXPERIMENT, "--out", "s3://id:secret@bucket/a"], "credentials"),
        ([EXPERIMENT, "--out", "/a", "--set", "stpes=5"], "Did you mean 'steps'?"),
        ([EXPERIMENT, "--out", "/a", "--set", "algorithm.gama=1"], "Did you mean 'gamma'?"),
        ([EXPERIMENT, "--out", "/a", "--env", "../far.py:make"], "--code"),
        ([EXPERIMENT, "--out", "/a", "--code", "missing"], "is not a folder"),
        ([EXPERIMENT, "--resume", "/a"], "takes its experiment from the run"),
        (["--resume", "a"], "--resume should be"),
        (["--resume", "/a", "--address", "ray://127.0.0.1:10001"], "give the job server"),
        (["--resume", "/a", "--address", "auto"], "give the job server"),
        (["--resume", "/a", "--address", "http://me:secret@127.0.0.1"], "RAY_AUTH_TOKEN"),
    ],
)
def test_bad_input_is_refused(marl, nowhere, arguments, message):
    status, _, errors = marl("submit", "--address", nowhere, *arguments)
    assert status == 2 and message in errors and "secret@" not in errors, errors


def test_the_upload_is_listed_before_it_is_sent(marl, nowhere, tmp_path, monkeypatch, capsys):
    said = []

    class Client:
        def submit_job(self, **job):
            said.extend(capsys.readouterr().out.splitlines())
            return job["submission_id"]

    monkeypatch.setattr("marl_rllib.launch.ray_jobs._client", lambda url: Client())
    (tmp_path / "project" / "maps").mkdir()
    (tmp_path / "project" / "maps" / "a.txt").write_bytes(bytes(2048))
    (tmp_path / "project" / ".env").write_text("KEY=made-up")
    assert marl("submit", EXPERIMENT, "--out", "/a", "--address", nowhere, "--detach")[0] == 0
    assert said == [
        f"Uploading 2 files (2.0 KiB) from {tmp_path / 'project'}",
        "  exp.yaml (38 B)",
        "  maps/a.txt (2.0 KiB)",
        "  and the experiment's settings, with any secret in them",
    ]


def test_a_mistake_is_found_without_ray(nowhere):
    arguments = ["-m", "marl_rllib", "submit", EXPERIMENT, "--address", nowhere]
    done = subprocess.run([sys.executable, "-Ximporttime", *arguments], capture_output=True)
    assert done.returncode == 2 and b" marl_rllib.cli.submit\n" in done.stderr
    assert b" ray\n" not in done.stderr
