"""One independent random stream per purpose, all derived from the run's seed."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


def derive(seed: int, *stream: str | int) -> int:
    """The seed of a named stream. Unlike `seed + index`, no two runs share one."""
    digest = hashlib.blake2b(repr((seed, *stream)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


def generator(device: torch.device | str, seed: int, *stream: str | int) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *stream))


def restore(stream: torch.Generator, state: torch.Tensor | None, fallback: int) -> None:
    """A state from another kind of device, or none, gives way to a new stream."""
    if state is not None and state.shape == stream.get_state().shape:
        stream.set_state(state.cpu())
    else:
        stream.manual_seed(derive(stream.initial_seed(), "restored", fallback))


def seed_globals(seed: int, *stream: str | int) -> None:
    """Seeds the generators that an environment may use instead of the seed that it is given."""
    value = derive(seed, *stream)
    random.seed(value)
    np.random.seed(value % 2**32)  # noqa: NPY002
    for each in _torch_globals():
        each.manual_seed(value)


def _torch_globals() -> list[torch.Generator]:
    """The GPUs have none until this process uses one."""
    return [torch.default_generator, *torch.cuda.default_generators]


@contextmanager
def seeded(generators: Sequence[torch.Generator], seed: int) -> Iterator[None]:
    """Seeds them for a while, after which they go on as before."""
    states = [each.get_state() for each in generators]
    for each in generators:
        each.manual_seed(seed)
    try:
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)


@contextmanager
def seeded_globals(seed: int, *stream: str | int) -> Iterator[None]:
    """seed_globals() for a while, after which the caller's streams go on as before."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    with seeded(_torch_globals(), seed):
        seed_globals(seed, *stream)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
