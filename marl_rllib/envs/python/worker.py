"""The process that a ProcessGroup starts. It holds Copies, and does not import torch."""

import faulthandler
import mmap
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from marl_rllib.envs.faults import Crashed, EnvExit, gathered_warnings
from marl_rllib.envs.foreign.guest import keep_from_children
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.python.frames import Frames, Options
from marl_rllib.errors import InputError

SECONDS_TO_CLOSE = 10
SECONDS_ALONE = 0.1  # after which a driver begins no further step


class Driven(NamedTuple):
    """What a driver gives. That is a function which steps the Copies by itself."""

    frames: Frames  # of all its steps, end to end
    notes: Any


class Reply(NamedTuple):
    result: Any = None  # of Frames, only the places: the table is in the shared file
    rows: int = 0  # of that table
    table_type: Any = None  # given only when it changes
    seconds: float = 0.0
    notes: Any = None  # a driver's
    warnings: tuple[str, ...] = ()
    error: Exception | None = None
    is_last: bool = False  # it answers no request, and the process is ending
    crash: str = ""  # how the interpreter that `env.python` names ended, if it has


class Worker:
    def __init__(self, connection: Connection, shared_file: int) -> None:
        self._connection, self._shared_file = connection, shared_file
        self._copies: Copies | None = None
        self._memory: mmap.mmap | None = None
        self._type: np.dtype[Any] | None = None

    def serve(self) -> None:
        """The first message builds the copies. Its failure is the reply to every request."""
        crash = ""
        with gathered_warnings() as gathered:
            try:
                built = self._attempt(self._build, self._connection.recv_bytes())
                while request := self._connection.recv_bytes():
                    reply = built if built.error else self._attempt(self._call, request)
                    self._send(reply._replace(warnings=tuple(gathered)) if gathered else reply)
                    gathered.clear()
            except (EOFError, ConnectionError):
                pass
            except Crashed as error:
                crash = str(error)
            finally:
                if self._copies:
                    with suppress(Crashed):
                        self._copies.close()
                with suppress(ConnectionError):
                    self._send(Reply(warnings=tuple(gathered), is_last=True, crash=crash))

    def _attempt(self, work: Any, message: bytes) -> Reply:
        try:
            reply: Reply = work(pickle.loads(message))
        except (InputError, EnvExit) as error:
            return Reply(error=error)
        except (SystemExit, Crashed):  # the first is from a signal
            raise
        except BaseException as error:
            kind = NotImplementedError if isinstance(error, NotImplementedError) else RuntimeError
            return Reply(error=kind(f"In the environment's process:\n{traceback.format_exc()}"))
        return reply

    def _build(self, make: Any) -> Reply:
        self._copies = make()
        return Reply()

    def _call(self, request: tuple[Options | None, str, tuple[Any, ...]]) -> Reply:
        (options, method, arguments), began = request, time.perf_counter()
        assert self._copies
        if options:
            self._copies.configure(options)
        if method == "reset":
            _seed_globals([seed for seed in arguments[0].values() if seed is not None])
        if method == "drive":
            result, notes = arguments[0](self._copies)
        else:
            result, notes = getattr(self._copies, method)(*arguments), None
        seconds = time.perf_counter() - began
        if not isinstance(result, Frames):
            return Reply(result, seconds=seconds)
        return Reply(result.places, len(result.table), self._share(result.table), seconds, notes)

    def _share(self, table: np.ndarray[Any, Any]) -> Any:
        """Writes it into the shared file, and gives its type if that is new."""
        if self._memory is None or len(self._memory) < table.nbytes:
            os.ftruncate(self._shared_file, table.nbytes)
            self._memory = mmap.mmap(self._shared_file, table.nbytes)
        self._memory[: table.nbytes] = table.tobytes()
        is_new, self._type = table.dtype is not self._type, table.dtype
        return table.dtype if is_new else None

    def _send(self, reply: Reply) -> None:
        dumps = pickle.dumps if reply.rows else cloudpickle.dumps  # which is slower
        self._connection.send_bytes(dumps(tuple(reply)))


def _seed_globals(seeds: list[int]) -> None:
    """An environment may draw from the global generators, whatever seed it is given."""
    if seeds:
        random.seed(seeds[0])
        np.random.seed(seeds[0])  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seeds[0])


def _end_after(parent: int) -> None:
    """Once the trainer is killed, nothing else would end a simulator that hangs."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(SECONDS_TO_CLOSE)
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    descriptor, shared_file, parent = map(int, sys.argv[1:4])
    del sys.argv[1:]  # an environment may parse them
    faulthandler.enable()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_end_after, args=[parent], daemon=True).start()
    keep_from_children(connection := Connection(descriptor))
    Worker(connection, shared_file).serve()
