"""Keeps two live copies of an environment on one machine from having the same indices."""

import fcntl
import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

from marl_rllib.envs.loading.lookup import Seat


@contextmanager
def reserved(wanted: Seat, source: str) -> Iterator[Seat]:
    """`wanted`, with a later worker_index if other copies from that file or module hold its own.

    A reservation is a lock on an empty file, so it ends with its process.
    """
    per_trial = max(wanted.num_workers, 1) + 1  # one for each runner, and one for evaluation
    name = hashlib.blake2b(os.fsencode(source), digest_size=8).hexdigest()
    for index in itertools.count(wanted.worker_index, per_trial):
        try:
            lock = _locked(f"{name}-{index}")
            break
        except BlockingIOError:
            continue
        except OSError:  # with no folder to hold locks, a trial's own copies still differ
            lock = None
            break
    try:
        yield wanted._replace(worker_index=index)
    finally:
        if lock is not None:
            os.close(lock)


def _locked(name: str) -> int:
    """The descriptor that holds the lock."""
    folder = Path(gettempdir(), f"marl-rllib-seats-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
