"""Gymnasium spaces: the plain ones inside them, and their form as JSON."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.errors import InputError

Space = spaces.Space[Any]
Keys = tuple[Any, ...]  # the way to a part of a nested value
_PLAIN = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Padded(spaces.Box):
    """A Sequence as a table. Each item's row starts with a 1, and the spare rows are zeros."""

    def __init__(self, item: Space, most: int) -> None:
        self.item = item
        super().__init__(-np.inf, np.inf, (most, 1 + sum(map(spaces.flatdim, leaves(item)))))


def with_tables(space: Any, most: int) -> Any:
    """`space` with room for `most` items in place of each Sequence, or itself if it has none."""
    if isinstance(space, spaces.Sequence):
        if space.stack and not isinstance(space.feature_space, _PLAIN):
            raise InputError(f"the space {space!r:.80} is not supported. Use stack=False.")
        return Padded(space.feature_space, most)
    if isinstance(space, spaces.Dict):
        parts = {key: with_tables(part, most) for key, part in space.items()}
        return space if parts == space.spaces else spaces.Dict(list(parts.items()))
    if isinstance(space, spaces.Tuple):
        items = tuple(with_tables(part, most) for part in space)
        return space if items == space.spaces else spaces.Tuple(items)
    return space


def from_gym(space: Any) -> Any:
    """A space of the old `gym` package as Gymnasium's. Anything else is returned as it is."""
    of_gym = [kind.__name__ for kind in type(space).__mro__ if kind.__module__.startswith("gym.")]
    if "Box" in of_gym:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in of_gym:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in of_gym:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in of_gym:
        return spaces.MultiBinary(space.n)
    if "Tuple" in of_gym:
        return spaces.Tuple(map(from_gym, space.spaces))
    if "Dict" in of_gym:
        return spaces.Dict([(key, from_gym(part)) for key, part in space.spaces.items()])
    return space


def keyed_leaves(space: Space, keys: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    """The plain spaces inside `space`. A Dict's come sorted by key, whatever its own order."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from keyed_leaves(space[key], (*keys, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from keyed_leaves(part, (*keys, index))
    elif isinstance(space, _PLAIN):
        yield keys, space
    else:
        message = (
            f"the space {space!r:.80}{at(keys)} is not supported. Use gymnasium's Box, Discrete, "
            "MultiDiscrete or MultiBinary, nested in Dict or Tuple if you like."
        )
        if isinstance(space, spaces.Sequence):
            message += " An observation may hold a Sequence once env.max_entities is set."
        raise InputError(message)


def leaves(space: Space) -> Iterator[Space]:
    return (leaf for _, leaf in keyed_leaves(space))


def at(keys: Keys) -> str:
    return f" at key {'.'.join(map(str, keys))!r}" if keys else ""


def _bound_to_json(bound: NDArray[Any]) -> Any:
    """Text, because JSON has no infinity; a single value where all are equal."""
    flat = bound.reshape(-1)
    values = flat[:1] if (flat == flat[:1]).all() else flat
    return [repr(int(value) if bound.dtype.kind in "iu" else float(value)) for value in values]


def space_to_json(space: Space) -> dict[str, Any]:
    match space:
        case Padded():
            most, row = map(int, space.shape)
            return {"type": "Sequence", "item": space_to_json(space.item), "most": most, "row": row}
        case spaces.Box():
            return {
                "type": "Box",
                "shape": list(space.shape),
                "dtype": str(space.dtype),
                "low": _bound_to_json(space.low),
                "high": _bound_to_json(space.high),
            }
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
                "dtype": str(space.dtype),
            }
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
        case spaces.Dict():
            parts = [[key, space_to_json(part)] for key, part in space.items()]
            return {"type": "Dict", "parts": parts}
    raise InputError(f"the space {space} is not supported")


def space_from_json(data: Mapping[str, Any]) -> Space:
    match data["type"]:
        case "Sequence":
            return Padded(space_from_json(data["item"]), data["most"])
        case "Box":
            dtype = np.dtype(data["dtype"])
            low, high = (
                _bound_from_json(data[end], data["shape"], dtype) for end in ("low", "high")
            )
            return spaces.Box(low, high, tuple(data["shape"]), dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], data.get("dtype", "int64"), start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in data["parts"]])
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in data["parts"]])
    raise ValueError(f"unknown space type {data['type']!r}")


def _bound_from_json(texts: list[str], shape: list[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    values: list[Any] = [Decimal(text) for text in texts]
    if dtype.kind in "iu":
        values = [min(int(value), np.iinfo(dtype).max) for value in values]
    return np.resize(np.array(values, dtype), shape)
