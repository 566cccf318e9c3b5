"""Finding out whether copies of a Python environment can live in one process."""

import pickle
import random
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_rllib.envs.copies import Copies
from marl_rllib.envs.faults import gathered_doubts
from marl_rllib.envs.lookup import Seat
from marl_rllib.envs.make import is_batched, make_env
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.seats import NoSeat
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.seeds import seeded_globals
from marl_rllib.training.probe import checksum, random_game

STEPS, MOST_STEPS = 16, 200  # between these, play stops once an episode has ended
# Two instances count as hung after so many times as long as one took, and these seconds more.
PATIENCE, SPARE_SECONDS = 20, 10
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)  # harmless to share


class _Hung(BaseException):
    """No `except Exception` in the environment may swallow it."""


def with_processes_settled(settings: EnvSettings) -> EnvSettings:
    """Gives each copy a process, if that was left open and instances disturb each other."""
    if settings.processes is None and not is_batched(settings) and _disturb_each_other(settings):
        return settings.model_copy(update={"processes": True})
    return settings


def _disturb_each_other(settings: EnvSettings) -> bool:
    """Whether one instance fails, hangs or plays otherwise, once a second plays beside it."""
    began = time.monotonic()
    with gathered_doubts(), seeded_globals(0, "sharing"), closing(_instance(settings, 0)) as first:
        if not isinstance(first, Copies):  # a user's jaxmarl class or VMAS scenario
            return False
        alone = _play(first)
        try:
            with (
                _deadline(PATIENCE * (time.monotonic() - began) + SPARE_SECONDS),
                closing(_instance(settings, 1)) as second,
            ):
                if _play(first, beside=second).equal(alone):
                    return False
                repeats = _play(first).equal(_play(first))
                return repeats or _changes_shared_variables(first)
        except NoSeat:
            raise
        except (Exception, _Hung):
            return True


def _instance(settings: EnvSettings, index: int) -> BatchedEnv:
    env = make_env(settings, copies=1, seat=Seat(vector_index=index))
    env.with_state = False
    if isinstance(env, Copies):
        env.reseeds = True
    return env


def _play(env: Copies, beside: BatchedEnv | None = None) -> Tensor:
    """Checksums of some steps. The other instance leaves the global generators as they were."""
    seen, ended = [], False
    with seeded_globals(0, "first"):
        game, other = random_game(env, seed=0), None
        for step in range(MOST_STEPS):
            if beside:
                with seeded_globals(step, "second"):
                    other = other or random_game(beside, seed=1)
                    other.step(explore=True)
            move = game.step(explore=True)
            seen += [checksum(move.after["all"].obs[0]), move.reward[0]]
            ended |= bool(move.terminated | move.truncated)
            if ended and step + 1 >= STEPS:
                break
    return torch.cat(seen)


def _changes_shared_variables(env: Copies) -> bool:
    """For an environment that never plays alike twice, and so cannot be compared with itself."""
    game = random_game(env, seed=0)
    (inner,) = (getattr(each, "unwrapped", each) for each in env.envs)
    before = _shared_variables(type(inner))
    for _ in range(STEPS):
        game.step(explore=True)
        if _shared_variables(type(inner)) != before:
            return True
    return False


def _shared_variables(kind: type[Any]) -> list[bytes]:
    """Those of a class, of its bases and of their modules, as far as they can be pickled."""
    modules = [
        sys.modules[base.__module__] for base in kind.__mro__[:-1] if base.__module__ in sys.modules
    ]
    pickled = []
    for owner in (*kind.__mro__[:-1], *modules):
        for name, value in list(vars(owner).items()):
            if not (name.startswith("__") or callable(value) or isinstance(value, _GENERATORS)):
                with suppress(Exception):
                    pickled.append(pickle.dumps(value))
    return pickled


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Raises _Hung in the main thread, which alone can be interrupted."""

    def interrupt(*_: Any) -> None:
        raise _Hung

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGALRM, interrupt)
    # It repeats, since closing an instance may hang as well.
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, SPARE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
