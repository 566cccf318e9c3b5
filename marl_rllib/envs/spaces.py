"""Gymnasium spaces to and from flat vectors, action indices and JSON."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.errors import InputError

Space = spaces.Space[Any]
MASK_KEY = "action_mask"


def _without_mask(space: Space) -> Space:
    if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces and len(space.spaces) > 1:
        return spaces.Dict({key: part for key, part in space.items() if key != MASK_KEY})
    return space


def leaves(space: Space) -> Iterator[Space]:
    """The plain spaces inside `space`, in the order that they are flattened."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from leaves(part)
    else:
        yield space


class ObservationCodec:
    """Flattens one space's values. An action mask inside them is not part of the vector."""

    def __init__(self, space: Space) -> None:
        self.space = _without_mask(space)
        try:
            self.size: int = spaces.flatdim(self.space)
        except (ValueError, NotImplementedError):
            raise InputError(f"the space {space} cannot be flattened to a vector") from None

    def flatten(self, value: Any) -> NDArray[Any]:
        if isinstance(self.space, spaces.Box):
            flat = np.asarray(value).reshape(-1)
        else:
            flat = np.asarray(spaces.flatten(self.space, value))
        if flat.size != self.size:
            raise ValueError(f"it has {flat.size} values, and {self.space} has {self.size}")
        return flat


class ActionCodec:
    """One agent's action space as `size` choices, or as `size` continuous dimensions."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.continuous = isinstance(space, spaces.Box)
        if isinstance(space, spaces.Discrete):
            self.size = int(space.n)
        elif isinstance(space, spaces.Box):
            self.size = math.prod(space.shape)
        else:
            raise InputError(f"the action space {space} is not supported; use Discrete or Box")

    def decode(self, action: Any) -> Any:
        """A choice's index, or a padded vector in the environment's units, as a space's value."""
        space = self.space
        if isinstance(space, spaces.Box):
            values = np.nan_to_num(action[: self.size]).reshape(space.shape)
            return values.clip(space.low, space.high).astype(space.dtype)
        assert isinstance(space, spaces.Discrete)
        return int(space.start) + int(action)


def find_mask(observation: Any, info: Any) -> Any:
    """The legal-action mask in an agent's observation or info, or None."""
    for holder in (observation, info):
        if isinstance(holder, Mapping) and holder.get(MASK_KEY) is not None:
            return holder[MASK_KEY]
    return None


def _bound_to_json(bound: NDArray[Any]) -> Any:
    """Text, because JSON has no infinity; a single value where all are equal."""
    flat = bound.reshape(-1)
    values = flat[:1] if (flat == flat[:1]).all() else flat
    return [repr(float(value)) for value in values]


def space_to_json(space: Space) -> dict[str, Any]:
    match space:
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
        case "Box":
            dtype = np.dtype(data["dtype"])
            low, high = (
                _bound_from_json(data[end], data["shape"], dtype) for end in ("low", "high")
            )
            return spaces.Box(low, high, tuple(data["shape"]), dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in data["parts"]])
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in data["parts"]])
    raise ValueError(f"unknown space type {data['type']!r}")


def _bound_from_json(texts: list[str], shape: list[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    values: list[Any] = [float(text) for text in texts]
    if dtype.kind in "iu":  # the largest 64-bit integers round upwards as floats
        values = [min(int(value), np.iinfo(dtype).max) for value in values]
    return np.resize(np.array(values, dtype), shape)
