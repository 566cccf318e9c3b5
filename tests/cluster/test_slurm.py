"""cluster/slurm.sbatch under a real SLURM of one node, in a network that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import wait_until
from tests.support.paths import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))),
        reason="needs root, SLURM and munge",
    ),
]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES
"""
# SLURM resolves no address at all on a machine whose only one is 127.0.0.1.
NETWORK = "hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo"
# The first attempt crawls, so that only the time limit can end it.
CALLBACK = """
import os, time, marl_rllib

class Crawl(marl_rllib.MARLCallback):
    def on_train_result(self, **kwargs):
        if "SLURM_RESTART_COUNT" not in os.environ:
            time.sleep(20)
"""


@pytest.fixture
def slurm(tmp_path):
    """Runs one of SLURM's commands, and gives its output."""
    folder, mark = Path(tempfile.mkdtemp(prefix="slurm")), uuid.uuid4().hex
    folder.chmod(0o755)  # as munge demands
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    variables = os.environ | {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps Ray on loopback
        "MARL_TEST_MARK": mark,
        "SPT_NOENV": "1",
    }

    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "log", "seed")]
    munge = f"exec munged --foreground --socket={folder}/munge.socket {' '.join(files)}"
    daemons = [subprocess.Popen(["unshare", "--net", "--uts", "sh", "-c", f"{NETWORK} && {munge}"])]
    inside = ["nsenter", f"--target={daemons[0].pid}", "--net", "--uts"]

    def slurm(*command):
        options = {"env": variables, "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([*inside, *map(str, command)], **options).stdout.strip()

    try:
        wait_until((folder / "munge.socket").exists, 20)
        for name in ("slurmctld", "slurmd"):
            daemons.append(subprocess.Popen([*inside, name, "-D"], env=variables))
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", 60)
        yield slurm
    finally:
        ours = [each for d in daemons for each in psutil.Process(d.pid).children(recursive=True)]
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process in ours or process.environ().get("MARL_TEST_MARK") == mark:
                    process.kill()
        for daemon in daemons:
            daemon.kill()
            daemon.wait()
        shutil.rmtree(folder, ignore_errors=True)


def test_a_job_saves_before_its_time_limit_is_requeued_and_finishes(slurm, tmp_path):
    (tmp_path / "crawl.py").write_text(CALLBACK)
    train = ["--algo", "ippo", "--env", "batched/simple_spread", "--steps", "60k"]
    script = [ROOT / "cluster" / "slurm.sbatch", "my run", *train, "--set=callbacks=crawl.py:Crawl"]
    job = slurm("sbatch", "--parsable", "--output=log", *script)

    def state():
        return slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}")

    def log():
        return (tmp_path / "log").read_text() if (tmp_path / "log").exists() else ""

    def trial():
        return json.loads(slurm("marl", "status", "my run", "--json"))[0]

    wait_until(lambda: "/60k steps" in log() or state() == "FAILED")
    assert state() == "RUNNING", log()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=4")  # so SLURM's warning is now due
    wait_until(lambda: state() not in ("RUNNING", "COMPLETING"))
    assert state() == "PENDING" and "Requeueing" in log(), log()
    saved = trial()
    assert saved["state"] == "interrupted" and 0 < saved["env_steps"] < 60_000
    metrics = next((tmp_path / "my run").glob("trials/*/metrics.jsonl"))
    before = metrics.read_text()

    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=30", "StartTime=now")
    wait_until(lambda: state() not in ("PENDING", "RUNNING", "COMPLETING"), 400)
    assert state() == "COMPLETED" and trial()["state"] == "done", log()
    steps = [json.loads(line)["env_steps"] for line in metrics.read_text().splitlines()]
    assert metrics.read_text().startswith(before) and steps == sorted(set(steps))
