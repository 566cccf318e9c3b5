"""What a trial's processes tell the command while they work, or hang, on any node."""

import faulthandler
import secrets
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from marl_rllib import files, messages
from marl_rllib.rllib import ray_internals, signals

STALL_SECONDS = 60
SECONDS_BETWEEN_LOOKS = 1.0
MOST_FRAMES = 8


def post(kind: str, text: str) -> None:
    ray_internals.put(f"{kind}/{secrets.token_hex(8)}", text)


def steps_of(trial: str) -> str | None:
    return ray_internals.get(f"steps/{trial}")


def ask_where(trial: str) -> None:
    """Each of its processes that is at work then posts a "place"."""
    ray_internals.put(f"where/{trial}", secrets.token_hex(8))


class Relay(threading.Thread):
    def __init__(self, trial: str, who: str, steps: Callable[[], int] | None = None) -> None:
        """Of the trial's processes, the one that has `steps` publishes them."""
        super().__init__(daemon=True)
        self._trial, self._who, self._steps = trial, who, steps
        self._worker, self._over = threading.get_ident(), threading.Event()

    def in_worker(self) -> None:
        """For the rest of this process's life."""
        messages.route_warnings(lambda text: post("warning", text))
        signals.unblock_for_children()
        self.start()

    @contextmanager
    def in_command(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self._over.set()
            self.join()
            faulthandler.cancel_dump_traceback_later()

    def run(self) -> None:
        answered, published = ray_internals.get(f"where/{self._trial}"), None
        written = files.files_written
        while not self._over.wait(SECONDS_BETWEEN_LOOKS):
            # This fires only if native code keeps the interpreter, and so this thread, for as long.
            faulthandler.dump_traceback_later(STALL_SECONDS, file=2)
            if self._steps and (steps := self._steps()) != published:
                ray_internals.put(f"steps/{self._trial}", str(published := steps))
            if written != (written := files.files_written):
                ray_internals.put(f"wrote/{self._trial}", "")
            if (asked := ray_internals.get(f"where/{self._trial}")) != answered:
                answered = asked
                if place := self._place():
                    post("place", f"{self._trial}: {self._who} is at\n{place}")

    def _place(self) -> str:
        """Nothing for a worker that waits for a call, whose frames are all Ray's."""
        stack, rays = traceback.extract_stack(sys._current_frames()[self._worker]), ray.__path__[0]
        frames = [each for each in stack if not Path(each.filename).is_relative_to(rays)]
        return "".join(traceback.format_list(frames[-MOST_FRAMES:])).rstrip()
