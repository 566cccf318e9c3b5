"""Finding out whether copies of a Python environment can live in one process."""

import pickle
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from marl_rllib.envs.faults import gathered_warnings
from marl_rllib.envs.loading.lookup import Seat
from marl_rllib.envs.loading.make import is_batched, make_env
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.python.env import PythonEnv
from marl_rllib.envs.python.seats import NoSeat
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.games.game import Game
from marl_rllib.planning.probe import checksum, random_game
from marl_rllib.seeds import seeded_globals

STEPS, MOST_STEPS = 16, 200  # between these, play stops once an episode has ended
RUN_STEPS_FOR_EACH = 150  # of those, so that probes stay a small part of a short run
# Two instances count as hung after so many times as long as one took, and these seconds more.
PATIENCE, SPARE_SECONDS = 20, 10
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)  # harmless to share
Open = Callable[[EnvSettings, int], AbstractContextManager[BatchedEnv]]  # the copy of that index


class _Hung(BaseException):
    """No `except Exception` in the environment may swallow it."""


def _single_copy(settings: EnvSettings, index: int) -> AbstractContextManager[BatchedEnv]:
    return closing(make_env(settings, copies=1, seat=Seat(vector_index=index)))


def with_default_processes(
    settings: EnvSettings, opened: Open = _single_copy, run_steps: int | None = None
) -> EnvSettings:
    """Gives each copy a process, if that was left open and instances disturb each other."""
    undecided = settings.processes is None and not is_batched(settings)
    steps = (
        min(max(run_steps // RUN_STEPS_FOR_EACH, STEPS), MOST_STEPS) if run_steps else MOST_STEPS
    )
    if undecided and _disturb_each_other(settings, opened, steps):
        return settings.model_copy(update={"processes": True})
    return settings


def _disturb_each_other(settings: EnvSettings, opened: Open, steps: int) -> bool:
    """Whether one instance fails, hangs or plays otherwise, once a second plays beside it."""
    began = time.monotonic()
    with gathered_warnings(), seeded_globals(0, "sharing"), opened(settings, 0) as first:
        if not first.in_python:  # a user's jaxmarl class or VMAS scenario
            return False
        alone = _play(first, steps)
        try:
            with (
                _deadline(PATIENCE * (time.monotonic() - began) + SPARE_SECONDS),
                opened(settings, 1) as second,
            ):
                if _play(first, steps, beside=second).equal(alone):
                    return False
                repeats = _play(first, steps).equal(_play(first, steps))
                return repeats or _changes_shared_variables(cast(PythonEnv, first))
        except NoSeat:
            raise
        except (Exception, _Hung):
            return True


def _repeatable_game(env: BatchedEnv, seed: int) -> Game:
    env.with_state = False
    env.adjust(reseeds=True)
    return random_game(env, seed)


def _play(env: BatchedEnv, most_steps: int, beside: BatchedEnv | None = None) -> Tensor:
    """Checksums of some steps. The other instance leaves the global generators as they were."""
    seen, ended = [], False
    with seeded_globals(0, "first"):
        game, other = _repeatable_game(env, seed=0), None
        for step in range(most_steps):
            if beside:
                with seeded_globals(step, "second"):
                    other = other or _repeatable_game(beside, seed=1)
                    other.step(explore=True)
            move = game.step(explore=True)
            seen += [checksum(move.after["all"].obs[0]), move.reward[0]]
            ended |= bool(move.terminated | move.truncated)
            if ended and step + 1 >= STEPS:
                break
    return torch.cat(seen)


def _changes_shared_variables(env: PythonEnv) -> bool:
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
