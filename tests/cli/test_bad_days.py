"""Warnings, hangs, full disks and escape codes, through the command."""

import errno
import json
import os
import re
import shutil
import signal
import threading
import time
import warnings

import pytest

from marl_rllib.messages import plain
from tests.support.command import running
from tests.support.paths import ROOT, SAMPLES
from tests.support.tuning import experiment_of

TROUBLES = ROOT / "tests/support/troubles.py"
CODES = "\x1b]0;title\x07\x1b[2J\x9b31m\b"
WARNINGS = [f"Warning: From {who}." for who in ("a learner", "a runner", "the trial")]
IMPATIENT = """
from marl_rllib.cli.main import main
from marl_rllib.launch import listener, monitor
from marl_rllib.rllib import relay
relay.STALL_SECONDS, listener.LATER_BY, monitor.SECONDS_TO_STOP = 12, 1.2, 2
main()
"""


def troubled(folder, kwargs, steps=400, **resources):
    experiment_of(
        folder,
        env={"id": f"{TROUBLES}:Troubled", "kwargs": kwargs},
        algorithm={
            "name": "iql",
            "hidden": [8],
            "batch_steps": 20,
            "warmup_steps": 50,
            "steps_per_update": 100,
        },
        resources={"envs": 1, "compile": False, **resources},
        rollout={"steps": 50},
        evaluation={"episodes": 0},
        callbacks=f"{TROUBLES}:Warns",
        steps=steps,
    )
    return ["train", folder / "it.yaml", "--out", folder / "run"]


def warned(errors):
    return sorted(re.findall(r"^Warning: From.*", errors, re.M))


def has_codes(text):
    return bool(re.search(r"[^\n\S ]|[\0-\t\v-\x1f\x7f-\x9f]", text))


def test_with_debug_warnings_come_once_and_no_escape_code_comes(marl_on_shared_ray, tmp_path):
    arguments = troubled(tmp_path, {"trouble": "raise"})
    status, output, errors = marl_on_shared_ray(*arguments, "--seed", "0,1", "--debug")
    assert status == 1 and warned(errors) == WARNINGS
    assert "the simulator speaks" in output and "the simulator broke" in errors
    assert not has_codes(output + errors + (tmp_path / "run/trials/seed-0/error.txt").read_text())


@pytest.mark.slow
def test_with_debug_a_stall_shows_the_users_line(marl_on_shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("marl_rllib.rllib.relay.STALL_SECONDS", 1)
    monkeypatch.setattr("marl_rllib.rllib.relay.SECONDS_BETWEEN_LOOKS", 0.05)
    monkeypatch.setattr("marl_rllib.launch.listener.SECONDS_BETWEEN_LOOKS", 0.05)
    monkeypatch.setattr("marl_rllib.tracking.progress.SECONDS_BETWEEN_LINES", 0.5)
    monkeypatch.setattr("marl_rllib.launch.listener.LATER_BY", 1.2)
    (cue := tmp_path / "cue").touch()
    log = tmp_path / "run/output.log"

    def release():
        while not (log.exists() and "# a hang" in log.read_text()):
            time.sleep(0.1)
        cue.unlink()

    threading.Thread(target=release, daemon=True).start()
    arguments = troubled(tmp_path, {"trouble": "hang", "cue": str(cue)})
    status, output, errors = marl_on_shared_ray(*arguments, "--debug")
    assert status == 0 and re.search(r"/400 steps .* no step for 0:0\d", output)
    assert "seed-0 has taken no step for 0:0" in errors and "# a hang" in errors


def test_escape_codes_in_names_and_values_stay_out(marl, tmp_path):
    run = shutil.copytree(SAMPLES / "run-format-1", tmp_path / f"a{CODES}run")
    (run / "trials/seed-0/status.json").write_text("")  # so that its path is shown
    for arguments in (["status", run], ["status", run / "no"], ["status", f"--{CODES}"]):
        _, output, errors = marl(*arguments)
        assert output + errors and not has_codes(output + errors)
    assert plain(f"ε{CODES}\tb\r\nc\rd\x1b") == "ε\tb\nc\nd"


def test_others_warnings_are_left_to_python(marl, monkeypatch):
    monkeypatch.setattr(
        "marl_rllib.cli.main.app", lambda **_: warnings.warn("Theirs", stacklevel=1) or 1 / 0
    )
    with pytest.warns(UserWarning, match="Theirs"):
        assert "Warning:" not in marl()[2]


def test_a_full_disk_in_training_gives_one_line(marl_on_shared_ray, tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    arguments = [*troubled(tmp_path, {}, steps=100), "--set", "callbacks=[]", "--debug"]
    with monkeypatch.context() as patch:
        patch.setattr("marl_rllib.runs.checkpoints.write_atomically", full)
        status, _, errors = marl_on_shared_ray(*arguments)
    assert status == 1 and errors.splitlines()[-1].endswith(f"marl resume {tmp_path / 'run'}")
    assert "Traceback" not in errors
    assert marl_on_shared_ray("resume", tmp_path / "run", "--debug")[0] == 0


@pytest.mark.slow
def test_workers_warn_and_a_runner_hangs_and_is_not_saved(tmp_path, marl):
    cue, log = tmp_path / "cue", tmp_path / "run/output.log"
    kwargs = {"trouble": "hang", "cue": str(cue)}
    arguments = troubled(tmp_path, kwargs, "1M", env_runners=1, learners=1)
    options = {"python": ("-c", IMPATIENT), "env": {"PYTHONPATH": str(ROOT)}}
    changes = ["--set", "checkpoint.every=200"]
    with running(*arguments, *changes, cwd=tmp_path, **options) as command:
        command.wait_for(lambda: log.exists() and "the simulator speaks\n" in log.read_text())
        cue.touch()
        command.wait_for(lambda: "# a hang" in log.read_text())
        (row,) = json.loads(marl("status", log.parent, "--json")[1])
        assert row["state"] == "running" and row["seconds_since_step"] >= 12
        assert re.search(r"last step\n.* \d:\d\d ago", marl("status", log.parent)[1])
        command.process.send_signal(signal.SIGINT)
        assert any(line.startswith("Stopping") for line in command.process.stdout)
        status, _, errors = command.finish()
        assert command.processes() == []
    assert status == 130 and warned(errors) == WARNINGS
    assert "a runner is at" in errors and "seed-0 was not saved" in errors
