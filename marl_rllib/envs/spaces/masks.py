"""Masks of legal actions: reading them, and noticing those that are given in some other way."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.envs.spaces.gymnasium_spaces import Keys, Space, keyed_leaves, leaves

_LIKE_A_MASK = re.compile(
    r"(get|compute)?((legal|valid|invalid|illegal|avail|available|allowed|possible)(agent)?"
    r"(action|move)s?(masks?|ids)?|maskactions?|actions?(available|allowed)|"
    r"(action|act|move|legal|valid|avail)s?masks?(fn|for)?)"
)

_SWITCHES = "In a MultiBinary's mask, 0 keeps a switch off, 1 keeps it on, and 2 leaves it free."


def options_of(part: Space) -> list[int]:
    """The number of options in each discrete entry of a plain space."""
    match part:
        case spaces.Discrete():
            return [int(part.n)]
        case spaces.MultiDiscrete():
            return [int(count) for count in part.nvec.flat]
        case spaces.MultiBinary():
            return [2] * math.prod(part.shape)
    return []


class MaskReader:
    """Masks come in the order that a space declares, and leave in the order of leaves()."""

    def __init__(self, space: Space, combined: bool, how: Collection[str]) -> None:
        """`combined` says that the parts make one choice. `how` is `env.masks`."""
        self._space, self._combined, self._how = space, combined, how
        options = {keys: options_of(part) for keys, part in keyed_leaves(space)}
        paths = [keys for keys in self._paths(space, ()) if options.get(keys)]
        self._options = [count for keys in paths for count in options[keys]]
        self._has_switches = any(isinstance(it, spaces.MultiBinary) for it in leaves(space))
        places = itertools.count()
        own = {keys: [next(places) for _ in options[keys]] for keys in paths}
        self._order = [place for keys in options for place in own.get(keys, ())]
        self._in_order = self._order == sorted(self._order)
        settled = self._in_order or "declared" in how
        self._rival = None if settled else MaskReader(space, combined, (*how, "sorted"))

    def _children(self, space: Any) -> list[Any]:
        if isinstance(space, spaces.Dict):
            return sorted(space.spaces, key=str) if "sorted" in self._how else list(space.spaces)
        return list(range(len(space))) if isinstance(space, spaces.Tuple) else []

    def _paths(self, space: Any, keys: Keys) -> Iterator[Keys]:
        yield keys
        for key in self._children(space):
            yield from self._paths(space[key], (*keys, key))

    def read(self, mask: Any) -> NDArray[np.bool_]:
        """An entry for each choice if the parts are combined, and else for each part's options."""
        legal = self._read(mask)
        if self._rival and not np.array_equal(legal, self._rival.read(mask)):
            raise ValueError(
                f"may have the parts of {self._space} in that order, or sorted by key. "
                "Set env.masks to declared or to sorted, or give a dict of masks."
            )
        return legal

    def _read(self, mask: Any) -> NDArray[np.bool_]:
        pieces = list(self._pieces(mask, self._space))
        flat = np.concatenate([np.zeros(0, bool), *pieces], axis=None)
        options = self._options
        if len(options) == 1 and flat.size == options[0]:
            return flat
        by_parts = whole = None
        if flat.size == sum(options):
            by_parts = self._by_parts(flat)
        of_switches = any(piece.ndim == 2 for piece in pieces)
        if self._combined and flat.size == math.prod(options) and not of_switches:
            whole = flat.reshape(options).transpose(self._order).ravel()
        if by_parts is None:
            if whole is None:
                raise ValueError(
                    f"has {flat.size} entries, and {self._space} has {sum(options)}"
                    + (f" options. {_SWITCHES}" if self._has_switches else "")
                )
            return whole
        if whole is not None and "combinations" in self._how:
            return whole
        if whole is None or "parts" in self._how or len(pieces) > 1 or flat.all():
            return by_parts
        raise ValueError(
            f"has {flat.size} entries, which in {self._space} may be each part's options end to "
            "end, or the combinations. Set env.masks to parts or to combinations."
        )

    def _by_parts(self, flat: NDArray[np.bool_]) -> NDArray[np.bool_]:
        split = np.split(flat, np.cumsum(self._options)[:-1])
        parts = [split[at] for at in self._order]
        if not self._combined:
            return np.concatenate(parts)
        # As in Gymnasium, a part with no legal option takes its first.
        parts = [part if part.any() else np.arange(part.size) == 0 for part in parts]
        legal: NDArray[np.bool_] = reduce(np.logical_and.outer, parts).ravel()
        return legal

    def _pieces(self, mask: Any, space: Any) -> Iterator[NDArray[np.bool_]]:
        """Flat flags, or [switches, 2] from a mask with one entry for each switch.

        `space` is what the mask is for, or None if their shapes have parted.
        """
        if type(mask) is np.ndarray:
            yield from self._flat_pieces(mask.ravel(), space)
        elif mask is None:
            parts = () if space is None else leaves(space)
            yield np.ones(sum(sum(options_of(part)) for part in parts), bool)
        elif isinstance(mask, Mapping):
            if isinstance(space, spaces.Dict) and mask.keys() <= space.spaces.keys():
                for key in self._children(space):
                    yield from self._pieces(mask.get(key), space[key])
            elif self._in_order:
                yield from self._pieces([mask[key] for key in sorted(mask, key=str)], None)
            else:
                raise ValueError(f"has the keys {list(mask)}, which are not those of {space}")
        elif isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
            yield _switch_flags(np.ravel(mask))
        elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
            keys = self._children(space)
            for at, part in enumerate(mask):
                yield from self._pieces(part, space[keys[at]] if len(keys) == len(mask) else None)
        else:
            yield from self._flat_pieces(np.ravel(mask), space)

    def _flat_pieces(self, values: NDArray[Any], space: Any) -> list[NDArray[np.bool_]]:
        """Its length tells whether a switch has one entry, as in Gymnasium, or one per option."""
        if not self._has_switches or space is None:
            return [as_flags(values, self._how)]
        nodes = (reduce(getitem, keys, space) for keys in self._paths(space, ()))
        parts = [part for part in nodes if options_of(part)]
        widths = [
            math.prod(part.shape) if isinstance(part, spaces.MultiBinary) else sum(options_of(part))
            for part in parts
        ]
        of_combinations = space is self._space and values.size == math.prod(self._options)
        if not parts or values.size != sum(widths) or of_combinations:
            return [as_flags(values, self._how)]
        return [
            _switch_flags(own) if isinstance(part, spaces.MultiBinary) else as_flags(own, self._how)
            for part, own in zip(parts, np.split(values, np.cumsum(widths)[:-1]), strict=True)
        ]


def _switch_flags(values: NDArray[Any]) -> NDArray[np.bool_]:
    """[switches, 2] whether each may be off, and whether on."""
    if values.dtype == bool:
        raise ValueError(f"is true or false for each switch, which has two readings. {_SWITCHES}")
    off, on, free = values == 0, values == 1, values == 2
    if (odd := ~(off | on | free)).any():
        raise ValueError(f"holds {values[odd][0]} for a switch. {_SWITCHES}")
    return np.stack([off | free, on | free], 1)


def as_flags(values: Any, how: Collection[str]) -> Any:
    """Which entries of an array or a tensor mark legal actions."""
    if "zero" in how:
        return values == 0
    flags = values > 0
    if "positive" not in how and values.dtype != flags.dtype and (odd := flags != values).any():
        raise ValueError(
            f"should hold 1 for a legal action and 0 for any other (got {values[odd][0].item()}). "
            "Set env.masks to positive or to zero, if such entries mark the legal ones."
        )
    return flags


def like_masks(names: Iterable[Any]) -> list[str]:
    """Those of `names` under which other libraries look for legal actions."""
    plain = {name: re.sub(r"[_ -]", "", name.lower()) for name in map(str, names)}
    return [name for name, it in plain.items() if _LIKE_A_MASK.fullmatch(it)]
