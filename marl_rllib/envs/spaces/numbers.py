"""A space's values as the plain numbers that a table or a controller has, and as our dense rows.

A value's numbers are its parts' in the order of leaves(), each flattened. Nothing is one-hot.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.envs.spaces.gymnasium_spaces import Space, keyed_leaves, leaves
from marl_rllib.envs.spaces.masks import options_of
from marl_rllib.envs.spaces.observations import ObservationCodec

Array = NDArray[Any]
ROUNDING = 1e-5  # by which a number may pass a bound, as a share of that


def numbers_of(space: Space, value: Any) -> Array:
    """Raises ValueError, TypeError or LookupError if `value` has another form."""
    found = []
    for keys, leaf in keyed_leaves(space):
        part = value
        for key in keys:
            part = part[key]
        numbers = np.asarray(part).ravel()
        if numbers.dtype.kind not in "biuf" or numbers.size != _count(leaf):
            raise ValueError
        found.append(numbers)
    return np.concatenate(found, dtype=np.float64)


def value_of(space: Any, numbers: Array) -> Any:
    parts = iter(np.split(numbers, np.cumsum([_count(leaf) for leaf in leaves(space)])[:-1]))
    return _assembled(space, parts)


def _assembled(space: Any, parts: Iterator[Array]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assembled(space[key], parts) for key in sorted(space.spaces, key=str)}
    if isinstance(space, spaces.Tuple):
        return tuple(_assembled(part, parts) for part in space)
    if isinstance(space, spaces.Discrete):
        return int(next(parts)[0])
    return next(parts).reshape(space.shape).astype(space.dtype)


def _count(leaf: Any) -> int:
    return math.prod(leaf.shape)


@dataclass(frozen=True)
class Numbers:
    """What each of a space's numbers may be. Its methods take and give a row for each value."""

    low: Array
    high: Array
    options: Array  # of each number that is a choice, and 0 for the others

    @property
    def width(self) -> int:
        return len(self.options)

    @property
    def is_choice(self) -> Array:
        is_choice: Array = self.options > 0
        return is_choice

    def picks(self, numbers: Array) -> tuple[Array, Array]:
        """Each choice's index, and whether all of a row's are among their options."""
        picks = numbers[:, self.is_choice] - self.low[self.is_choice]
        known = (picks >= 0) & (picks < self.options[self.is_choice]) & (picks == np.floor(picks))
        return np.where(known, picks, 0).astype(np.int64), known.all(1)


def _numbers(space: Space, switches_choose: bool) -> Numbers:
    parts = []
    for leaf in leaves(space):
        options = np.array(options_of(leaf))
        if isinstance(leaf, spaces.Box):
            parts.append((leaf.low.ravel(), leaf.high.ravel(), np.zeros(_count(leaf), int)))
        else:
            low = np.zeros(len(options)) + np.ravel(getattr(leaf, "start", 0))
            chooses = switches_choose or not isinstance(leaf, spaces.MultiBinary)
            parts.append((low, low + options - 1, options * chooses))
    return Numbers(*map(np.concatenate, zip(*parts, strict=True)))


@lru_cache(256)
def action_numbers(codec: ActionCodec) -> Numbers:
    return _numbers(codec.space, switches_choose=True)


@lru_cache(256)
def observation_numbers(codec: ObservationCodec) -> Numbers:
    return _numbers(codec.space, switches_choose=False)


def dense_actions(codec: ActionCodec, numbers: Array) -> tuple[Array, Array]:
    """[R, size] with each choice one-hot, and [R] whether the row is in the space."""
    form = action_numbers(codec)
    picks, fits = form.picks(numbers)
    free, low, high = (each[..., ~form.is_choice] for each in (numbers, form.low, form.high))
    slack = ROUNDING * np.maximum(abs(free), 1)
    with np.errstate(invalid="ignore"):
        fits &= (np.isfinite(free) & (free + slack >= low) & (free - slack <= high)).all(1)
    if not codec.continuous:
        picks = np.ravel_multi_index(tuple(picks.T), codec.options)[:, None]
    dense = np.zeros((len(numbers), codec.size), np.float32)
    dense[:, : codec.dimensions] = free.clip(low, high)
    np.put_along_axis(dense, picks + _firsts(codec.choices) + codec.dimensions, 1, axis=1)
    return dense, fits


def are_legal(codec: ActionCodec, dense: Array, legal: Array) -> Array:
    """[R] from dense_actions() and masks [R, size]. If a mask allows nothing, anything goes."""
    chosen, allowed = (each[:, codec.dimensions : codec.size] for each in (dense > 0, legal))
    return np.asarray(~(chosen & ~allowed).any(1) | ~allowed.any(1))


def numbers_of_actions(codec: ActionCodec, actions: Array, legal: Array) -> Array:
    """From indices [R] or vectors [R, A], as the environment decodes them."""
    form = action_numbers(codec)
    numbers = np.zeros((len(actions), form.width))
    if actions.ndim == 1:
        picks = [actions]
    else:
        scores, firsts = np.where(legal, actions, -np.inf), _firsts(codec.choices)
        spans = zip(firsts + codec.dimensions, codec.choices, strict=True)
        picks = [scores[:, first : first + count].argmax(1) for first, count in spans]
        numbers[:, ~form.is_choice] = actions[:, : codec.dimensions]
    if not codec.continuous:
        picks = list(np.unravel_index(picks[0], codec.options))
    if picks:
        numbers[:, form.is_choice] = np.stack(picks, 1) + form.low[form.is_choice]
    return numbers


def dense_observations(codec: ObservationCodec, numbers: Array) -> tuple[Array, Array]:
    """[R, size], and [R] whether the row's choices are in the space. Bounds are not enforced."""
    form = observation_numbers(codec)
    picks, fits = form.picks(numbers)
    if not picks.size:
        return numbers, fits
    dense = np.zeros((len(numbers), codec.size), numbers.dtype)
    firsts = _firsts(np.maximum(form.options, 1))
    dense[:, firsts[~form.is_choice]] = numbers[:, ~form.is_choice]
    np.put_along_axis(dense, picks + firsts[form.is_choice], 1, axis=1)
    return dense, fits


def numbers_of_observations(codec: ObservationCodec, dense: Array) -> Array:
    form = observation_numbers(codec)
    firsts = _firsts(np.maximum(form.options, 1))
    numbers = dense.take(firsts, axis=1)
    for index in form.is_choice.nonzero()[0]:
        one_hot = dense[:, firsts[index] : firsts[index] + form.options[index]]
        numbers[:, index] = one_hot.argmax(1) + form.low[index]
    return numbers


def _firsts(sizes: Any) -> Array:
    """Where each of some adjacent stretches begins."""
    firsts: Array = np.cumsum(sizes, dtype=np.int64) - np.array(sizes, np.int64)
    return firsts
