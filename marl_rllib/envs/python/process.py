"""A simulator in a process of its own, for those that allow one instance per process."""

import pickle
import random
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from marl_rllib.envs.faults import EnvExit, doubt, gathered_doubts, no_exit
from marl_rllib.envs.python.simulator import About, Outcome, Simulator
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.errors import InputError

SECONDS_TO_CLOSE = 10


class InProcess(Simulator):
    """It is closed when the connection is, and so also if this process is killed."""

    def __init__(self, make: Callable[[], Simulator]) -> None:
        self._connection, theirs = Pipe()
        start = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.serve()"
        command = [sys.executable, "-c", start, str(theirs.fileno()), *sys.path]
        with theirs:
            self._process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], start_new_session=True
            )
        try:
            self._connection.send_bytes(cloudpickle.dumps(make))
            self._receive()
        except BaseException:
            self.close()
            raise

    def _reply(self) -> tuple[Exception | None, Any]:
        error, result, doubts = pickle.loads(self._connection.recv_bytes())
        for text in doubts:
            doubt(text)
        return error, result

    def _receive(self) -> Any:
        try:
            error, result = self._reply()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise RuntimeError(f"The environment's process ended with status {status}.") from None
        if error:
            raise error
        return result

    def _ask(self, method: str, *arguments: Any) -> Callable[[], Any]:
        with suppress(ConnectionError):  # _receive() says what happened
            self._connection.send_bytes(cloudpickle.dumps((method, arguments)))
        return self._receive

    def about(self) -> About:
        about: About = self._ask("about")()
        return about

    def reset(self, seed: int | None) -> Outcome:
        outcome: Outcome = self._ask("reset", seed)()
        return outcome

    def step(self, actions: dict[Any, Any]) -> Outcome:
        return self.start_step(actions)()

    def start_step(self, actions: dict[Any, Any]) -> Callable[[], Outcome]:
        return self._ask("step", actions)

    def state(self) -> Any:
        return self._ask("state")()

    def positions(self) -> Mapping[Any, Any]:
        positions: Mapping[Any, Any] = self._ask("positions")()
        return positions

    def chance(self) -> list[str]:
        return list(self._ask("chance")())

    def mask_sources(self) -> list[str]:
        return list(self._ask("mask_sources")())

    def plays_on(self, actions: dict[Any, Any], steps: int) -> bool:
        return bool(self._ask("plays_on", actions, steps)())

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        seen, done = self._ask("spaces", agent)()
        return seen, done

    def close(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        with self._connection, suppress(Exception):  # its replies end when it does
            self._connection.send_bytes(b"")
            while self._connection.poll(deadline - time.monotonic()):
                self._reply()
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def serve() -> None:
    """The other process's side."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    connection, simulator = Connection(int(sys.argv[1])), None
    try:
        while request := connection.recv_bytes():
            try:
                with gathered_doubts() as doubts:
                    if simulator is None:
                        simulator, result = pickle.loads(request)(), None
                    else:
                        result = _call(simulator, *pickle.loads(request))
                reply = cloudpickle.dumps((None, result, doubts))
            except (InputError, NotImplementedError, EnvExit) as error:
                reply = cloudpickle.dumps((error, None, ()))
            except Exception:
                failure = RuntimeError(f"In the environment's process:\n{traceback.format_exc()}")
                reply = cloudpickle.dumps((failure, None, ()))
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):
        pass
    finally:
        with gathered_doubts() as doubts:
            if simulator is not None:
                simulator.close()
        with suppress(ConnectionError):
            connection.send_bytes(cloudpickle.dumps((None, None, doubts)))


@no_exit
def _call(simulator: Simulator, method: str, arguments: tuple[Any, ...]) -> Any:
    if method == "reset" and arguments[0] is not None:  # it may use the global generators
        random.seed(arguments[0])
        np.random.seed(arguments[0])  # noqa: NPY002
    return getattr(simulator, method)(*arguments)
