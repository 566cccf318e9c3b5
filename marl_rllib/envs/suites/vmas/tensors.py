"""The tensors inside a simulator, each found by its path of attributes, keys and indices."""

from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor

Path = tuple[str | int, ...]


def tensors_in(root: Any) -> dict[Path, Tensor]:
    """An object that several others refer to is entered once."""
    entered: set[int] = set()

    def walk(value: Any, path: Path) -> Iterator[tuple[Path, Tensor]]:
        if isinstance(value, Tensor):
            yield path, value
        elif id(value) not in entered:
            entered.add(id(value))
            for key, part in _parts(value):
                yield from walk(part, (*path, key))

    return dict(walk(root, ()))


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list):
        return list(enumerate(value))
    if isinstance(value, type | FunctionType | MethodType | ModuleType):
        return []
    holder = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    # Sorted, so that an object's path does not depend on when an attribute was first set.
    return [(key, holder[key]) for key in sorted(holder, key=str) if isinstance(key, str | int)]


def holder_of(root: Any, path: Path) -> Any:
    """The list or dict in which the last key of `path` is found."""
    holder = vars(root)
    for key in path[:-1]:
        holder = holder[key]
        if not isinstance(holder, list | dict):
            holder = vars(holder)
    return holder
