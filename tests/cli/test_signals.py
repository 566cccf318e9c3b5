"""Stopping a run as `timeout`, systemd, SLURM and a closing terminal do, and killing it."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from marl_rllib.cli.terminal import console, outliving_the_terminal
from marl_rllib.launch import monitor
from marl_rllib.runs.checkpoints import Checkpoints
from marl_rllib.runs.folder import Run
from tests.support.command import running
from tests.support.paths import ROOT
from tests.support.tuning import experiment_of

WITH_PROGRAM = f"{ROOT}/tests/support/simulating.py:WithProgram"
IMPATIENT = """
from marl_rllib.cli.main import main
from marl_rllib.launch import monitor
monitor.SECONDS_TO_STOP = {seconds}
main()
"""
SLOW_DISK = """
import time
from marl_rllib import MARLCallback
from marl_rllib.rllib import replay_pieces
from marl_rllib.runs import pieces

class SlowDisk(MARLCallback):
    def on_algorithm_init(self, **kwargs):
        write, left = pieces.write_atomically, [1.0] * 12
        def slowly(*arguments):
            time.sleep(left.pop() if left else 0)
            write(*arguments)
        pieces.write_atomically, replay_pieces.PIECE_BYTES = slowly, 1
"""


def training(folder, env="batched/two_step", callbacks=(), patience=50, prefix=(), **resources):
    experiment_of(
        folder,
        env=env,
        algorithm={"name": "iql", "hidden": [8], "batch_steps": 20, "steps_per_update": 100},
        resources={"envs": 2, "compile": False, **resources},
        rollout={"steps": 25},
        evaluation={"episodes": 0},
        callbacks=list(callbacks),
        steps="100k",
    )
    python, variables = ("-c", IMPATIENT.format(seconds=patience)), {"PYTHONPATH": str(ROOT)}
    options = {"cwd": folder, "python": python, "env": variables, "prefix": prefix}
    return running("train", "it.yaml", "--out", "run", **options)


def under_way(command, folder):
    command.wait_for((folder / "run/trials/seed-0/metrics.jsonl").exists)


def hold_in_a_step(command, folder):
    (folder / "hang").touch()
    command.wait_for((folder / "hanging").exists)


def signal_each(command, number):
    """The command last, so that the others have it before any trial is asked to stop."""
    for process in sorted(command.processes(), key=lambda it: it.pid == command.process.pid):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def saved(command, folder):
    """The checkpoint of a command that ended well, with all that the trial had done."""
    status, output, errors = command.finish()
    assert status == 130 and "not saved" not in errors, output + errors
    assert command.processes() == []
    (row,) = Run(folder / "run").status()
    checkpoint, faults = Checkpoints(Run(folder / "run").trial().path).newest()
    assert (row["state"], faults) == ("interrupted", [])
    assert checkpoint.facts["env_steps"] >= row["env_steps"] > 0 and checkpoint.all_pieces()
    return checkpoint


@pytest.mark.slow
def test_under_timeout_with_its_reader_gone(tmp_path):
    with training(tmp_path, prefix=["timeout", "--preserve-status", "1h"]) as command:
        under_way(command, tmp_path)
        command.process.stdout.close()  # as when the same signal ends `tee`
        command.process.stdout = None
        command.process.send_signal(signal.SIGALRM)  # its time is up
        assert "runner-0" in saved(command, tmp_path).files


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_every_process_and_again(tmp_path, number):
    with training(tmp_path, env_runners=1, learners=2) as command:
        under_way(command, tmp_path)
        signal_each(command, number)
        time.sleep(0.6)
        signal_each(command, number)
        assert sorted(saved(command, tmp_path).files) == ["learner-0", "learner-1", "runner-0"]


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "runners"), [(False, 1), (True, 0)])
def test_a_signal_that_ends_the_simulators_too(tmp_path, processes, runners):
    env = {"id": WITH_PROGRAM, "processes": processes, "kwargs": {"hang": str(tmp_path / "hang")}}
    with training(tmp_path, env, env_runners=runners) as command:
        under_way(command, tmp_path)
        hold_in_a_step(command, tmp_path)
        signal_each(command, signal.SIGTERM)
        (tmp_path / "hang").unlink()
        facts = saved(command, tmp_path).facts
        assert facts["amid_iteration"] or processes  # which are restarted, and may finish it


@pytest.mark.slow
def test_a_trial_saves_although_its_collection_never_ends(tmp_path):
    env = {"id": WITH_PROGRAM, "kwargs": {"hang": str(tmp_path / "hang")}}
    with training(tmp_path, env, patience=14) as command:
        under_way(command, tmp_path)
        hold_in_a_step(command, tmp_path)
        command.process.terminate()
        assert saved(command, tmp_path).facts["amid_iteration"]


@pytest.mark.slow
def test_a_save_that_gets_on_outlasts_the_deadline(tmp_path):
    (tmp_path / "disk.py").write_text(SLOW_DISK)
    with training(tmp_path, callbacks=["disk.py:SlowDisk"], patience=6) as command:
        under_way(command, tmp_path)
        command.process.terminate()
        assert len(saved(command, tmp_path).all_pieces()) > 12


@pytest.mark.slow
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_a_kill(tmp_path, kill):
    env = {"id": WITH_PROGRAM, "processes": True, "kwargs": {"hang": str(tmp_path / "hang")}}
    with training(tmp_path, env, env_runners=1) as command:
        under_way(command, tmp_path)
        (folder,) = {it.environ().get("RAY_TMPDIR") for it in command.processes()} - {None}
        hold_in_a_step(command, tmp_path)
        kill(command.process.pid, signal.SIGKILL)
        deadline = time.monotonic() + 20
        while command.processes() and time.monotonic() < deadline:
            time.sleep(0.2)
        assert command.processes() == [] and not Path(folder).exists()


def test_only_a_deliberate_second_ctrl_c_cuts_a_stop_short(tmp_path, monkeypatch):
    watcher = monitor.Watcher(tmp_path, print, None)
    try:
        for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM):
            watcher.interrupt(number, None)
        monkeypatch.setattr(monitor, "ECHO_SECONDS", 0)
        for number in (signal.SIGTERM, signal.SIGHUP):
            watcher.interrupt(number, None)
        with pytest.raises(KeyboardInterrupt):
            watcher.interrupt(signal.SIGINT, None)
    finally:
        watcher.close()


@pytest.mark.parametrize("ends", [pty.openpty, os.pipe])
def test_output_may_lose_its_reader(monkeypatch, ends):
    reader, writer = ends()
    os.close(reader)
    with os.fdopen(writer, "w") as stream:
        monkeypatch.setattr("sys.stdout", stream)
        with outliving_the_terminal():
            console().print("progress")
            print("Stopping", flush=True)
        assert os.path.samestat(os.fstat(writer), Path(os.devnull).stat())


def test_a_deaf_worker_can_end_the_programs_that_it_starts():
    program = """
import multiprocessing, os, signal, subprocess, time
from marl_rllib.rllib import signals
with signals.blocked_in_children():
    os.kill(os.getpid(), signal.SIGTERM)
    signals.unblock_for_children()
    os.kill(os.getpid(), signal.SIGHUP)
    started = subprocess.Popen(["sleep", "20"])
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
    forked.start(), time.sleep(0.5), forked.terminate(), started.terminate(), forked.join()
    print(started.wait(), forked.exitcode)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "-15 -15\n"


def test_under_nohup_a_hangup_stays_ignored():
    program = """
import os, signal
from marl_rllib.rllib import signals
signals.exit_on_signals()
os.kill(os.getpid(), signal.SIGHUP)
print("on")
"""
    command = ["nohup", sys.executable, "-c", program]
    assert subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL) == "on\n"
