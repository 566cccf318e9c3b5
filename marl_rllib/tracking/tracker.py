"""The command's side of Weights & Biases.

A process of its own reads the run's files and talks to W&B, so trials neither wait for it nor
need the key. This side tells it only when a trial starts and ends.
"""

import os
import pickle
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from marl_rllib.errors import InputError
from marl_rllib.files import full_disk
from marl_rllib.runs.folder import Run
from marl_rllib.storage import RemotePath
from marl_rllib.tracking.processes import kill_descendants
from marl_rllib.tracking.settings import WandbSettings

SECONDS_TO_FINISH = 90  # after training, for the last video and uploads
Mode = Literal["online", "offline"]
Say = Callable[[str], None]


@dataclass(frozen=True)
class Assignment:
    run: Run
    settings: WandbSettings
    mode: Mode
    export: Callable[[str, Path, str], None]
    """Writes the bundle of a run's trial into a folder."""

    @property
    def folder(self) -> Path:
        """W&B's own files, which it can keep only on a disk."""
        if isinstance(self.run.path, RemotePath):
            root = os.environ.get("WANDB_DIR") or Path.home() / ".cache" / "marl-rllib"
            return Path(root, self.run.id, "wandb").resolve()
        return self.run.path.resolve() / "wandb"

    @property
    def catching_up(self) -> str:
        command = shlex.join(["marl", "resume", str(self.run.path), "--set", "wandb.mode=online"])
        return f"it may lack the end of this run. To send the rest:  {command}"


def mode_of(settings: WandbSettings) -> Mode | None:
    """None if WANDB_MODE disables W&B. Raises if a key is needed and there is none."""
    import wandb

    from marl_rllib.tracking import wandb_internals

    try:
        mode = wandb_internals.own_mode() if settings.mode == "auto" else settings.mode
        if mode in ("disabled", "offline", "dryrun"):
            return None if mode == "disabled" else "offline"
        if wandb_internals.has_key():
            return "online"
    except (wandb.Error, ValueError) as error:
        raise InputError(f"wandb: {error}") from None
    raise InputError(
        "wandb: this machine has no API key. Set WANDB_API_KEY or run `wandb login`; or add "
        "--set wandb.mode=offline, and sync later."
    )


class Tracker:
    def __init__(self, assignment: Assignment, say: Say) -> None:
        self._assignment, self._say = assignment, say

    def __enter__(self) -> Self:
        folder = self._assignment.folder
        folder.mkdir(parents=True, exist_ok=True)
        variables = {"WANDB_ERROR_REPORTING": "false", **os.environ, "OMP_NUM_THREADS": "1"}
        variables |= {"WANDB_MODE": self._assignment.mode, "WANDB_DATA_DIR": str(folder)}
        variables.pop("WANDB_SERVICE", None)  # another program's, which would outlast ours
        with (folder / "tracker.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "marl_rllib.tracking.service"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                start_new_session=True,  # so that it outlives a Ctrl-C, to record it
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._outbox = ThreadPoolExecutor(1)  # a full pipe must not hold up Tune's loop
        self._outbox.submit(self._send, self._assignment)
        return self

    def report(self, trial: str, result: Mapping[str, Any]) -> None:
        if "state" in result:
            self._outbox.submit(self._send, (trial, result["state"]))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._outbox.submit(self._send, None)
        if not full_disk(error):  # W&B stages all that it sends on the disk
            self._say("Finishing with W&B. Ctrl-C skips this.")
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                self._process.wait(SECONDS_TO_FINISH)
        if self._process.poll() is None:
            kill_descendants(self._process.pid)
            self._process.kill()
        if self._process.wait():
            self._say(f"W&B: {self._assignment.catching_up}")
        self._listener.join(1)
        self._outbox.shutdown()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            self._say(line.decode(errors="replace").rstrip())
