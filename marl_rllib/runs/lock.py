"""One writer per run: a lock on a folder, and a lease in an object store, which has no locks."""

import json
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from filelock import FileLock, Timeout

from marl_rllib.errors import InputError
from marl_rllib.files import write_json
from marl_rllib.storage import Place, RemotePath

LOCK = ".lock"
RENEWAL_SECONDS, LEASE_SECONDS = 10, 60
SETTLING_SECONDS = 1.0  # of two that write a lease within this time, the earlier gives way


def is_held(run: Place) -> bool:
    if isinstance(run, RemotePath):
        return _lease(run) is not None
    try:
        with FileLock(run / LOCK).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False


@contextmanager
def held(run: Place) -> Iterator[None]:
    if isinstance(run, RemotePath):
        with _leased(run):
            yield
        return
    try:
        lock = FileLock(run / LOCK).acquire(timeout=1)  # `marl status` holds it for a moment
    except Timeout:
        raise InputError(f"Another process is writing {run}.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {run}: {error.strerror}.") from None
    with lock:
        yield


def _lease(run: RemotePath) -> dict[str, Any] | None:
    """The lease in force, if any."""
    try:
        lease: dict[str, Any] = json.loads((run / LOCK).read_text())
        gone = lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"])
        return None if gone or time.time() - lease["time"] > LEASE_SECONDS else lease
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


@contextmanager
def _leased(run: RemotePath) -> Iterator[None]:
    ours = {"host": socket.gethostname(), "pid": os.getpid(), "id": secrets.token_hex(8)}

    def require_free() -> None:
        if (lease := _lease(run)) and lease["id"] != ours["id"]:
            raise InputError(
                f"Another process, on {lease['host']}, is writing {run}. If it has died, try again "
                f"in {LEASE_SECONDS} seconds."
            )

    def renew() -> None:
        while not over.wait(RENEWAL_SECONDS):
            try:
                require_free()
                write_json(run / LOCK, {**ours, "time": time.time()})
            except OSError:
                continue
            except InputError as error:  # ours lapsed in an outage, and another took the run
                print(f"Error: {error}", file=sys.stderr)
                os.kill(os.getpid(), signal.SIGTERM)
                return

    require_free()
    try:
        write_json(run / LOCK, {**ours, "time": time.time()})
    except OSError as error:
        raise InputError(f"Cannot write to {run}: {error}") from None
    time.sleep(SETTLING_SECONDS)
    require_free()
    over, renewing = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        over.set()
        renewing.join()
        with suppress(OSError, InputError):
            require_free()
            (run / LOCK).unlink()
