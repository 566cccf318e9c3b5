"""Filming a run's policies with `marl render`, one at a time and at a low priority."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from math import inf
from pathlib import Path

from marl_rllib.runs.folder import Run
from marl_rllib.runs.trial import Trial
from marl_rllib.tracking.processes import kill_descendants

SECONDS_PER_VIDEO = 120
_NICENESS = 10


class NoVideo(Exception):
    """With the reason."""


class VideoMaker:
    def __init__(self, run: Run) -> None:
        self._run, self._in_use = run, threading.Lock()
        self.closes_at = inf

    def film(self, trial: Trial, file: Path) -> Path:
        """Waits its turn, and films an episode of the policy that is the trial's last by then."""
        command = [sys.executable, "-m", "marl_rllib", "render", str(self._run.path)]
        command += ["--trial", trial.name, "--checkpoint", "last", "--episodes", "1"]
        with self._in_use:
            if time.monotonic() > self.closes_at:
                raise NoVideo("there was no time left after training")
            self._run_in_time([*command, "--out", str(file)])
        return file

    def _run_in_time(self, command: list[str]) -> None:
        limit, errors = time.monotonic() + SECONDS_PER_VIDEO, None
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, process.pid, _NICENESS)
            while errors is None:
                if time.monotonic() > min(limit, self.closes_at):
                    kill_descendants(process.pid)
                    process.kill()
                    raise NoVideo("filming took too long")
                with suppress(subprocess.TimeoutExpired):
                    errors = process.communicate(timeout=0.5)[1]
        if process.returncode:
            lines = errors.decode(errors="replace").strip().splitlines()
            reason = lines[-1] if lines else f"filming ended with status {process.returncode}"
            raise NoVideo(reason.removeprefix("Error: "))
