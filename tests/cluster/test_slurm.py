"""cluster/slurm.sbatch under a real SLURM of two nodes, which are separate hosts."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from marl_rllib.rllib import janitor
from tests.support.cluster import wait_until
from tests.support.hosts import ADDRESSES, needs_namespaces, network
from tests.support.paths import ROOT

pytestmark = [
    pytest.mark.slow,
    needs_namespaces,
    pytest.mark.skipif(
        not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))),
        reason="needs SLURM and munge",
    ),
]

NODES = ("one", "two")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=laptop
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
PartitionName=all Nodes=ALL Default=YES
""" + "".join(f"NodeName={it} NodeAddr={ADDRESSES[it]} CPUs=8 RealMemory=16384\n" for it in NODES)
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
    folder = Path(tempfile.mkdtemp(prefix="slurm"))
    folder.chmod(0o755)  # as munge demands
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    with network() as net:
        net.variables["SLURM_CONF"] = str(folder / "slurm.conf")
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "log", "seed")]
        munge = net.laptop.serve(
            "munged", "--foreground", f"--socket={folder}/munge.socket", *files
        )
        # The job's processes inherit the mark, and so end with the test.
        variables = os.environ | net.variables | {"MARL_TEST_MARK": munge.mark, "SPT_NOENV": "1"}

        def slurm(*command):
            line = [*net.laptop.prefix, "env", f"--chdir={tmp_path}", *map(str, command)]
            return subprocess.run(
                line, env=variables, capture_output=True, text=True
            ).stdout.strip()

        wait_until((folder / "munge.socket").exists, 20)
        net.laptop.serve("slurmctld", "-D")
        for name in NODES:
            net.add(name).serve("slurmd", "-D")
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T %D") == "idle 2", 60)
        yield slurm
    shutil.rmtree(folder, ignore_errors=True)


def test_a_job_saves_before_its_time_limit_is_requeued_and_finishes(slurm, tmp_path):
    (tmp_path / "crawl.py").write_text(CALLBACK)
    train = ["--algo", "ippo", "--env", "batched/simple_spread", "--steps", "60k"]
    script = [ROOT / "cluster" / "slurm.sbatch", "my run", *train, "--set=callbacks=crawl.py:Crawl"]
    script += ["--set=resources.env_runners=1"]  # which has to be on the other node
    job = slurm("sbatch", "--parsable", "--output=log", "--nodes=2", "--cpus-per-task=1", *script)
    assert "MinMemoryNode=16G" in slurm("scontrol", "show", "job", job)

    def state():
        return slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}")

    def log():
        return (tmp_path / "log").read_text() if (tmp_path / "log").exists() else ""

    def trial():
        return json.loads(slurm("marl", "status", "my run", "--json"))[0]

    wait_until(lambda: "/60k steps" in log() or state() == "FAILED")
    assert state() == "RUNNING", log()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=4")  # so SLURM's warning is now due
    wait_until(lambda: state() not in ("", "RUNNING", "COMPLETING"))  # a query may fail
    assert state() == "PENDING" and "Requeueing" in log(), log()
    saved = trial()
    assert saved["state"] == "interrupted" and 0 < saved["env_steps"] < 60_000
    metrics = next((tmp_path / "my run").glob("trials/*/metrics.jsonl"))
    before = metrics.read_text()

    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=30", "StartTime=now")
    wait_until(lambda: state() not in ("", "PENDING", "RUNNING", "COMPLETING"), 400)
    assert state() == "COMPLETED" and trial()["state"] == "done", log()
    steps = [json.loads(line)["env_steps"] for line in metrics.read_text().splitlines()]
    assert metrics.read_text().startswith(before) and steps == sorted(set(steps))


def test_a_cancelled_job_saves_first_and_leaves_no_ray(slurm, tmp_path):
    train = ["--algo", "vdn", "--env", "batched/two_step", "--steps", "1M"]
    job = slurm(
        "sbatch", "--parsable", "--output=log", ROOT / "cluster/slurm.sbatch", "run", *train
    )
    wait_until((tmp_path / "run/trials/seed-0/metrics.jsonl").exists, 400)
    (folder,) = Path("/tmp").glob(f"marl-{job}-*")
    slurm("scancel", job)
    wait_until(lambda: slurm("squeue", "--noheader", "--states=all", "--format=%T") == "CANCELLED")
    (trial,) = json.loads(slurm("marl", "status", "run", "--json"))
    log = (tmp_path / "log").read_text()
    assert trial["resume_step"] == trial["env_steps"] > 0 and "Interrupted" in log, log
    assert not folder.exists() and not janitor.processes(folder)
