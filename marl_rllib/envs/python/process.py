"""Copies in a process of their own, which is replaced if it crashes or hangs."""

import mmap
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import cloudpickle
import numpy as np

from marl_rllib.envs.faults import how_it_ended, warn_once
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.python.frames import Frames, Options
from marl_rllib.envs.python.groups import Group
from marl_rllib.envs.python.reliability import Reliability
from marl_rllib.envs.python.worker import SECONDS_ALONE, SECONDS_TO_CLOSE, Driven, Reply
from marl_rllib.seeds import derive

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
_WORKER = Reply.__module__
# The path may have been reordered since this package was found, so its folder is named apart.
_START = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[3])!r})
import marl_rllib
sys.path[:] = sys.argv[4:]
from {_WORKER} import main
main()
"""


class ProcessGroup(Group):
    """The process ends when its connection does, and so also if this one is killed."""

    is_process = True

    def __init__(
        self, indices: range, make: Callable[[], Copies], reliability: Reliability
    ) -> None:
        super().__init__(indices)
        self._make, self._reliability = cloudpickle.dumps(make), reliability
        self._options = Options()
        self._failures = 0  # since the last reply
        self._request: tuple[str, tuple[Any, ...]] | None = None  # whose reply is yet to come
        self._launch()

    def _launch(self) -> None:
        """It builds its copies meanwhile. Observations cross in a file that both map."""
        self.connection, theirs = Pipe()
        self._shared_file = TemporaryFile(dir=_IN_MEMORY)  # noqa: SIM115 - until _end()
        passed = [theirs.fileno(), self._shared_file.fileno()]
        command = [sys.executable, "-uc", _START, *map(str, [*passed, os.getpid(), *sys.path])]
        with theirs:  # what it prints must not end up in a command's JSON
            self._process = subprocess.Popen(
                command, pass_fds=passed, start_new_session=True, stdout=2
            )
        self._memory: mmap.mmap | None = None
        self._launched_at = time.monotonic()
        self._playing: set[int] = set()  # the copies that this process has been asked to reset
        self._has_replied, self._knows_options = False, False
        self._send(self._make)

    def _send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # receive() says what happened
            self.connection.send_bytes(message)

    def configure(self, options: Options) -> None:
        """With the next request, so that nothing waits for a process that is still starting."""
        self._options, self._knows_options = options, False

    def start(self, method: str, *arguments: Any) -> None:
        if self._request:  # an error elsewhere kept its reply from being read
            with suppress(Exception):
                self.finish()
        options = None if self._knows_options else self._options
        self._request, self._knows_options = (method, arguments), True
        self._asked_at = time.monotonic()
        self._send(pickle.dumps((options, method, arguments)))

    def start_reset(self, copies: Sequence[int]) -> None:
        self._reliability.episodes += len(copies)
        self._playing.update(copies)
        super().start_reset(copies)

    def start_driving(self, driver: Callable[[Copies], Driven]) -> None:
        self.start("drive", driver)

    @property
    def _patience(self) -> float:
        return self._reliability.patience(starting=not self._has_replied)

    @property
    def deadline(self) -> float:
        """When the request that is under way counts as hung, by time.monotonic()."""
        return self._asked_at + SECONDS_ALONE + self._patience

    def finish(self) -> Any:
        while True:
            if self.connection.poll(max(self.deadline - time.monotonic(), 0)):
                done, result = self.receive()
                if done:
                    return result
            elif self.is_hung():
                self.restart_hung()

    def receive(self) -> tuple[bool, Any]:
        """Once the connection is readable: whether the request is done, and its result."""
        try:
            reply = self._reply()
        except (EOFError, OSError):
            self._restart(how_it_ended(self._end()))
            return False, None
        if reply.is_last:
            status = self._end()
            self._restart(reply.crash or how_it_ended(status))
            return False, None
        if not self._has_replied:
            self._reliability.note_start(time.monotonic() - self._launched_at)
        self._request, self._has_replied, self._failures = None, True, 0
        if reply.error:
            raise reply.error
        self._reliability.note_reply(reply.seconds, played=reply.rows > 0)
        if not reply.rows:
            return True, reply.result
        frames = self._frames(reply)
        return True, frames if reply.notes is None else Driven(frames, reply.notes)

    def _reply(self) -> Reply:
        reply = Reply(*pickle.loads(self.connection.recv_bytes()))
        for text in reply.warnings:
            warn_once(text)
        return reply

    def _frames(self, reply: Reply) -> Frames:
        if reply.table_type is not None:
            self._type = reply.table_type
        size = reply.rows * self._type.itemsize
        if self._memory is None or len(self._memory) < size:
            self._memory = mmap.mmap(self._shared_file.fileno(), size)
        return Frames(np.frombuffer(bytearray(self._memory[:size]), self._type), reply.result)

    def is_hung(self) -> bool:
        return time.monotonic() >= self.deadline and not self.connection.poll()

    def restart_hung(self) -> None:
        cause = f"gave no answer for {round(self._patience, 1):g} seconds"
        self._end()
        self._restart(cause)

    def _restart(self, cause: str) -> None:
        """Asks a new process the same. A step there reports that its episode was lost."""
        assert self._request
        (method, arguments), self._request = self._request, None
        self._failures += 1
        self._reliability.note_failure(cause, len(self._playing), in_a_row=self._failures)
        self.seed(derive(self._seed, "restart"))  # the same seeds might fail in the same way
        self._launch()
        if method == "reset":
            self.start_reset(list(arguments[0]))
        else:
            self.start(method, *arguments)

    def _end(self) -> int:
        """Kills the process and those that it started, such as the simulator itself."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)  # for its own status, if it is ending
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.connection.close()
        self._shared_file.close()
        return self._process.wait()

    def ask_to_close(self) -> None:
        if not self.connection.closed:
            self._send(b"")

    def close(self) -> None:
        if self.connection.closed:
            return
        self.ask_to_close()
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        with suppress(Exception):  # its replies end when it does
            while self.connection.poll(max(deadline - time.monotonic(), 0)):
                self._reply()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        self._end()
