"""Nested dataclasses, dicts and tuples, to and from a flat list of their tensors."""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

Rebuild = Callable[[Iterator[Tensor]], Any]


def flatten(tree: Any, found: list[Tensor]) -> list[Tensor]:
    """Appends the tensors of `tree` to `found`."""
    if type(tree) is not tuple:
        tree = (tree if type(tree) is dict else vars(tree)).values()
    for part in tree:
        if isinstance(part, Tensor):
            found.append(part)
        elif part is not None:
            flatten(part, found)
    return found


def rebuilder(tree: Any) -> Rebuild:
    """A function that makes a tree like this one from tensors in the order of flatten()."""
    if isinstance(tree, Tensor):
        return next
    if tree is None:
        return lambda tensors: None
    if type(tree) is tuple:
        parts = [rebuilder(part) for part in tree]
        return lambda tensors: tuple([part(tensors) for part in parts])
    if not (type(tree) is dict or is_dataclass(tree)):
        raise TypeError(f"a {type(tree).__name__} cannot pass through a graph")
    kind: Any = type(tree)
    fields = tree if isinstance(tree, dict) else vars(tree)
    named = [(key, rebuilder(part)) for key, part in fields.items()]
    return lambda tensors: kind(**{key: part(tensors) for key, part in named})
