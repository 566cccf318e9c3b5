"""The signals that stop a run. Only the command acts on them, whichever processes they reach.

`timeout` and a closing terminal signal a whole process group, and systemd and SLURM every process
of a job. Ray has to outlive that, or no trial could save.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ENDING = (signal.SIGTERM, signal.SIGHUP)  # Ray keeps SIGINT from its processes itself


def _stops() -> list[signal.Signals]:
    """A background job starts with SIGINT ignored, but only `nohup` ignores SIGHUP."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, *_ENDING]


def exit_on_signals() -> None:
    """From now on, each raises KeyboardInterrupt."""
    for stop in _stops():
        signal.signal(stop, signal.default_int_handler)


@contextmanager
def handled(by: Any) -> Iterator[None]:
    before = {each: signal.signal(each, by) for each in _stops()}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler or signal.SIG_DFL)


@contextmanager
def blocked_in_children() -> Iterator[None]:
    """Those that start meanwhile inherit the block, which holds whatever handlers they set."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unblock_for_children() -> None:
    """In a worker that inherited the block. It stays deaf, but can end the programs it starts."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ()).intersection(_ENDING)

    def reset() -> None:
        for each in blocked:
            signal.signal(each, signal.SIG_DFL)

    for each in blocked:
        signal.signal(each, lambda *signal_and_frame: None)  # SIG_IGN would be inherited too
        signal.siginterrupt(each, False)
    os.register_at_fork(after_in_child=reset)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
