"""A function's tensor operations, backward pass included, as one flat graph.

torch.compile would split such a function at each seeded draw and at the backward pass, and check
its guards on every call. On tensors this small, that costs much of what compiling saves.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from marl_rllib.compiling import products
from marl_rllib.torch_internals import record
from marl_rllib.trees import flatten

under_way = ContextVar("tracing", default=False)


@dataclass(frozen=True)
class Trace:
    """`graph` takes the arguments' tensors, then one from each of `draws`, then the `held` ones."""

    graph: fx.GraphModule
    draws: list[partial[Tensor]]  # made outside it, from the plain function's own generators
    held: list[Tensor]  # weights and other tensors that the function found for itself
    rebuild: Callable[[Any], Any]  # from the graph's outputs to the function's result


class _NoHostReads(TorchFunctionMode):
    """Tracing refuses item() by itself. It would miss these, and freeze what they gave."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise TypeError(f"{func.__name__}() reads a tensor on the host")
        return func(*args, **(kwargs or {}))


def _draws(node: fx.Node, root: fx.GraphModule) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = node.normalized_arguments(root, normalize_to_only_use_kwargs=True)
    return not given or given.kwargs.get("dropout_p") != 0  # attention draws only for dropout


def trace(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Trace:
    """Runs `function` once. Raises if it reads a tensor's value on the host."""
    examples, structure = flatten(arguments)
    results: list[Callable[[Any], Any]] = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        outside = under_way.set(True)
        try:
            with _NoHostReads():
                result = function(*structure.unflatten(tensors))
        finally:
            under_way.reset(outside)
        leaves, shape = flatten(result)
        if others := [each for each in leaves if not isinstance(each, Tensor)]:
            raise TypeError(f"a {type(others[0]).__name__} cannot pass through a graph")
        results.append(shape.unflatten)
        return leaves

    # Copies, because a tensor that is passed twice would become a single input.
    traced = record(flat, [each.contiguous().clone() for each in examples], products.replacements())
    graph = traced.graph
    graph.set_codegen(fx.graph.CodeGen())

    def value(node: fx.Node) -> Any:
        if node.op != "get_attr":
            raise TypeError("a random draw depends on a tensor")
        return getattr(traced, str(node.target))

    def lift(node: fx.Node) -> fx.Node:
        with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
            return graph.placeholder(f"lifted_{node.name}")

    draws: list[partial[Tensor]] = []
    for node in list(graph.nodes):
        if _draws(node, traced):
            args, kwargs = fx.map_arg((node.args, node.kwargs), value)
            draws.append(partial(node.target, *args, **kwargs))
            node.replace_all_uses_with(lift(node))
            graph.erase_node(node)
    held, inputs = [], {}
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(tensor := value(node), Tensor):
            if id(tensor) not in inputs:
                inputs[id(tensor)] = lift(node)
                held.append(tensor.detach())
            node.replace_all_uses_with(inputs[id(tensor)])
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()
    graph.eliminate_dead_code()
    return Trace(fx.GraphModule(torch.nn.Module(), graph), draws, held, results[0])
