"""The command's thread that passes on trials' warnings and output, and notices when they stall."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from marl_rllib import messages
from marl_rllib.files import naming, write_atomically
from marl_rllib.launch.monitor import Watcher
from marl_rllib.redaction import scrubbed
from marl_rllib.rllib import ray_internals, relay
from marl_rllib.runs.layout import OUTPUT
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place, RemotePath
from marl_rllib.tracking.progress import clock

SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_UPLOADS = 15
LATER_BY = 5  # each report of a stall than the one before


@dataclass
class _Pulse:
    """A trial's latest count of steps, and when this process saw it change."""

    patience: float
    steps: str | None = None
    changed: float = field(default_factory=time.monotonic)
    recorded: bool = False


class Listener(threading.Thread):
    def __init__(self, run: Place, watcher: Watcher, new_output: Callable[[], str]) -> None:
        super().__init__(daemon=True)
        self._run, self._watcher, self._new_output = run, watcher, new_output
        self._over = threading.Event()
        self._pulses: dict[str, _Pulse] = {}
        self._places: set[str] = set()  # runners that hang alike are shown once
        self._output, self._next_write = "", 0.0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self.join()
        self._pulses.clear()
        self._output += self._new_output()  # a line without an end comes at the second look
        self._pass_on()
        self._write()
        ray_internals.take("steps")
        ray_internals.take("where")

    def run(self) -> None:
        while not self._over.wait(SECONDS_BETWEEN_LOOKS):
            self._feel_pulses()
            self._pass_on()
            if time.monotonic() >= self._next_write:
                self._write()

    def _feel_pulses(self) -> None:
        self._pulses = {
            name: self._pulses.get(name) or _Pulse(relay.STALL_SECONDS)
            for name in list(self._watcher.at_work)
        }
        for name, pulse in self._pulses.items():
            if (steps := relay.steps_of(name)) != pulse.steps:
                if pulse.steps in (None, "0"):  # a slow start says nothing of its steps
                    pulse.patience = relay.STALL_SECONDS
                pulse.steps, pulse.changed, pulse.recorded = steps, time.monotonic(), False
            idle = time.monotonic() - pulse.changed
            self._watcher.report(name, {"idle": idle})
            if idle >= pulse.patience and not _in_debugger():
                pulse.patience *= LATER_BY  # for good, which leaves a slow trial in peace
                self._places.clear()
                self._say(f"{name} has taken no step for {clock(idle)}. It is slow, or it hangs.")
                relay.ask_where(name)

    def _pass_on(self) -> None:
        self._output += self._new_output()
        if ray_internals.take("wrote"):
            self._watcher.extend_deadline()
        self._watcher.saved.update(ray_internals.take("saved"))
        for warning in ray_internals.take("warning"):
            messages.warn(warning)
        for place in sorted(set(ray_internals.take("place")) - self._places):
            self._places.add(place)
            self._say(place)

    def _say(self, text: str) -> None:
        self._output += f"{text}\n"
        with suppress(OSError):  # a terminal that has gone must not end the log too
            print(scrubbed(messages.plain(text)), file=sys.stderr)

    def _write(self) -> None:
        """What cannot be written now is tried again."""
        remote = isinstance(self._run, RemotePath)
        self._next_write = time.monotonic() + SECONDS_BETWEEN_UPLOADS * remote
        with suppress(OSError), self._watcher.minding_the_disk():
            if self._output:
                _append(self._run / OUTPUT, messages.plain(self._output))
                self._output = ""
            for name, pulse in self._pulses.items():
                if not pulse.recorded:
                    Trial.of(self._run, name).set_stepped(time.monotonic() - pulse.changed)
                    pulse.recorded = True


def _append(file: Place, text: str) -> None:
    if isinstance(file, RemotePath):  # an object has to be replaced whole
        write_atomically(file, (file.read_text() if file.exists() else "") + text)
    else:
        with naming(file), file.open("a", encoding="utf-8") as opened:
            opened.write(text)


def _in_debugger() -> bool:
    """With --debug, a trial that waits at a breakpoint has not stalled."""
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return any(frame.f_globals.get("__name__") == "bdb" for frame, _ in frames)
