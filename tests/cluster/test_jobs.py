"""`marl submit` and `marl jobs`, on two nodes from cluster/local.py and a real S3 server."""

import json
import signal
from contextlib import suppress

import psutil
import pytest
import yaml

from tests.support.cluster import free_port, local_cluster, s3_server, wait_until
from tests.support.command import running
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

ENVIRONMENT = """
import os
import ray
from mpe2 import simple_spread_v4
from sizes import AGENTS

def make(broken=False):
    if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        assert not broken, "the floor gave way"
        assert not os.path.exists(".env")
        node = ray.get_runtime_context().get_node_id()
        open(os.path.join(os.path.realpath(os.path.expanduser("~/nodes")), node), "w").close()
    return simple_spread_v4.parallel_env(N=AGENTS, max_cycles=5)
"""
EXPERIMENT = {
    "env": "my_env.py:make",
    "algorithm": "ippo",
    "steps": 400,
    "resources": {"envs": 4},
    "evaluation": {"episodes": 2},
}


@pytest.fixture(scope="module")
def s3():
    with s3_server() as uri:
        yield uri


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "nodes").mkdir()
    with local_cluster(home, cpus=1) as made:
        made.nodes = home / "nodes"
        yield made


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "my_env.py").write_text(ENVIRONMENT)
    (folder / "sizes.py").write_text("AGENTS = 2")
    (folder / ".env").write_text("WANDB_API_KEY=made-up")
    (folder / "experiment.yaml").write_text(yaml.safe_dump(EXPERIMENT))
    return folder


@pytest.fixture
def command(cluster, tmp_path):
    """Runs `marl`, checks its exit status, and gives what it printed."""

    def command(*arguments, status=0, **variables):
        if arguments[0] in ("submit", "jobs") and "--address" not in arguments:
            arguments = (*arguments, "--address", cluster.url)
        with running(*arguments, cwd=tmp_path, env=cluster.variables | variables) as marl:
            ended, output, errors = marl.finish()
        assert ended == status, output + errors
        return output + errors * bool(status)

    return command


def job_in(output):
    return output.split("Job: ")[1].split()[0]


def test_a_sweep_with_a_users_file_runs_on_both_nodes_and_is_read_from_s3(
    command, cluster, project, s3
):
    run, file = s3("runs/sweep"), project / "experiment.yaml"
    sweep = {"tune": {"space": {"algorithm.lr": {"grid": [1e-3, 3e-3]}}}}
    file.write_text(yaml.safe_dump(EXPERIMENT | sweep))
    job = job_in(command("submit", file, "--out", run, "--detach"))
    away = project.rename(project.with_name("away"))  # the nodes have only what was uploaded
    assert "Done" in command("jobs", "follow", job)
    away.rename(project)

    assert len(list(cluster.nodes.iterdir())) == 2
    rows = json.loads(command("status", run, "--json"))
    assert [row["state"] for row in rows] == ["done", "done"]
    assert all(row["env_steps"] >= 400 for row in rows)
    scores = json.loads(command("evaluate", run, "--episodes", 2, "--json"))
    assert scores["return"]["mean"] < 0


def test_a_stopped_job_saves_and_is_resumed(command, cluster, project, s3, tmp_path):
    run = s3("runs/stopped")
    options = ["--out", run, "--steps", "100M", "--address", cluster.url]
    file = project / "experiment.yaml"
    with running("submit", file, *options, cwd=tmp_path, env=cluster.variables) as attached:
        lines = iter(attached.process.stdout.readline, "")
        job = job_in(next(line for line in lines if "Job: " in line))
        assert any("/100M steps" in line for line in lines), attached.finish()
        attached.process.send_signal(signal.SIGINT)
        status, _, errors = attached.finish()
    assert status == 130 and f"marl jobs stop {job}" in errors

    listed = {each["id"]: each for each in json.loads(command("jobs", "list", "--json"))}
    assert (listed[job]["state"], listed[job]["run"]) == ("running", run)
    assert "stopped" in command("jobs", "stop", job)
    assert "Interrupted" in command("jobs", "follow", job, status=130)
    (stopped,) = json.loads(command("status", run, "--json"))
    assert stopped["state"] == "interrupted" and stopped["env_steps"] > 0

    steps = stopped["env_steps"] + 200
    command("submit", "--resume", run, "--steps", steps)
    (resumed,) = json.loads(command("status", run, "--json"))
    assert resumed["state"] == "done" and resumed["env_steps"] >= steps


def test_a_job_that_fails_gives_its_own_exit_status(command, project, s3):
    submit = ["submit", project / "experiment.yaml", "--out", s3("runs/broken"), "--set"]
    assert "Did you mean 'broken'" in command(*submit, "env.kwargs.brokn=true", status=2)
    broken = ["env.kwargs.broken=true", "--set", "resources.restarts=0"]
    assert "the floor gave way" in command(*submit, *broken, status=1)


def test_the_token_is_needed_and_appears_in_no_job(command, cluster, project):
    for wrong in (
        {"RAY_AUTH_TOKEN": "wrong"},
        {"RAY_AUTH_TOKEN": ""},
        {"RAY_AUTH_MODE": "disabled"},
    ):
        assert "needs the cluster's token" in command("jobs", "list", status=2, **wrong)
    nowhere = f"127.0.0.1:{free_port()}"
    assert "No Ray job server" in command("jobs", "list", "--address", nowhere, status=2)
    assert "unknown job" in command("jobs", "stop", "nope", status=2, RAY_ADDRESS=nowhere)

    command(
        "submit", "--resume", project / "none", "--code", project, status=2, WANDB_API_KEY="w&b"
    )
    client = f"ray.job_submission.JobSubmissionClient('{cluster.url}')"
    code = f"import ray.job_submission; print({client}.list_jobs())"
    with running(cwd=project, python=["-c", code], env=cluster.variables) as python:
        _, everything, _ = python.finish()
    assert "MARL_CODE_ROOT" in everything
    for secret in (cluster.variables["RAY_AUTH_TOKEN"], "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY"):
        assert secret not in everything


def test_the_rayjobs_script_trains_and_a_retry_resumes(command, cluster, project, s3, tmp_path):
    manifest = (ROOT / "cluster" / "kubernetes" / "rayjob.yaml").read_text()
    script = tmp_path / "launch.sh"
    script.write_text(next(yaml.safe_load_all(manifest))["data"]["launch.sh"])
    mounted = tmp_path / "mounted"  # laid out as Kubernetes mounts a ConfigMap
    mounted.mkdir()
    for file in project.rename(mounted / "..data").glob("[!.]*"):
        (mounted / file.name).symlink_to(f"..data/{file.name}")
    run = s3("runs/rayjob")
    submit = ["-m", "ray.scripts.scripts", "job", "submit", "--address", cluster.url, "--"]

    def launch():
        entrypoint = ["bash", script, mounted, run]
        with running(*entrypoint, cwd=tmp_path, python=submit, env=cluster.variables) as ray:
            status, output, errors = ray.finish()
        return status, output + errors

    assert [launch()[0], launch()[0]] == [0, 0]
    assert json.loads(command("status", run, "--json"))[0]["state"] == "done"
    (mounted / "my_env.py").write_text(ENVIRONMENT.replace("max_cycles=5", "max_cycles=6"))
    status, printed = launch()
    assert status and "Another experiment began the run" in printed


def test_the_cluster_listens_on_loopback_only(cluster):
    def addresses():
        found = set()
        for process in cluster.command.processes():
            with suppress(psutil.Error):
                listening = (c for c in process.net_connections() if c.status == "LISTEN")
                found |= {each.laddr.ip.removeprefix("::ffff:") for each in listening}
        return found

    assert wait_until(addresses) == {"127.0.0.1"}
