"""The process that a Tracker starts: a thread for each trial, and one W&B service for them all."""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import wandb
from filelock import FileLock

from marl_rllib.runs.trial import State, Trial
from marl_rllib.tracking.follower import RunFollower
from marl_rllib.tracking.processes import kill_descendants
from marl_rllib.tracking.tracker import SECONDS_TO_FINISH, Assignment
from marl_rllib.tracking.videos import VideoMaker


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a scheduler signals every process
        signal.signal(stop, lambda *signal_and_frame: None)
    screen = os.dup(1)
    os.dup2(2, 1)  # what libraries print goes to the log

    @cache  # a sweep's trials would all say the same
    def say(line: str) -> None:
        with suppress(OSError):
            os.write(screen, f"W&B: {line}\n".encode())

    assignment: Assignment = pickle.load(sys.stdin.buffer)
    camera, followers = VideoMaker(assignment.run), dict[str, RunFollower]()
    with FileLock(assignment.folder / ".lock"):  # that of a killed command may still be finishing
        wandb.setup()
        for name, state in _changes():
            if name not in followers:
                trial = Trial.of(assignment.run.path, name)
                followers[name] = RunFollower(assignment, trial, camera, say)
                followers[name].start()
            if state != "running":
                followers[name].end(state)
        limit = threading.Timer(SECONDS_TO_FINISH, _leave, [1])
        limit.start()
        camera.closes_at = time.monotonic() + SECONDS_TO_FINISH / 2
        for follower in followers.values():
            follower.end("interrupted")
        for follower in followers.values():
            follower.join()
        _leave(0)


def _changes() -> Iterator[tuple[str, State]]:
    """Trials' new states, until the command is done or is killed."""
    with suppress(EOFError):
        yield from iter(lambda: pickle.load(sys.stdin.buffer), None)


def _leave(status: int) -> None:
    """At a normal exit, wandb would wait without limit for a server that is down."""
    kill_descendants(os.getpid())
    os._exit(status)


if __name__ == "__main__":
    main()
