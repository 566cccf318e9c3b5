"""Trees of tensors: nested dicts, tuples, lists and marked dataclasses, in which None is empty."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import optree
from torch import Tensor

Tree = TypeVar("Tree")
Kind = TypeVar("Kind", bound=type[Any])
_OURS = "marl_rllib"

flatten: Callable[[Any], tuple[list[Tensor], optree.PyTreeSpec]]
flatten = partial(optree.tree_flatten, namespace=_OURS)


def tensor_tree(kind: Kind) -> Kind:
    """Marks a dataclass whose fields are trees."""
    names = [each.name for each in fields(kind)]
    parts = attrgetter(*names)
    optree.register_pytree_node(
        kind,
        lambda node: (parts(node), None),
        lambda _, values: kind(**dict(zip(names, values, strict=True))),
        namespace=_OURS,
    )
    return kind


def map_tensors(function: Callable[..., Any], first: Tree, *rest: Tree) -> Tree:
    """Applies `function` to the trees' matching tensors."""
    return optree.tree_map(function, first, *rest, namespace=_OURS)  # type: ignore


def where(mask: Tensor, chosen: Tree, others: Tree) -> Tree:
    """From trees of tensors [E, ...]: `chosen` where `mask` [E] holds, and elsewhere `others`."""

    def pick(new: Tensor, old: Tensor) -> Tensor:
        return new.where(mask.view(-1, *[1] * (new.ndim - 1)), old) if new.numel() else new

    return map_tensors(pick, chosen, others)
