"""Dense layers over many entries, as one operation with a backward pass of its own.

It leaves dead agents out, works in place, and multiplies the fastest way that the processor has.
A traced graph holds it as one node, which leaves the compiler few kernels to build.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_rllib.compiling import tracer
from marl_rllib.compiling.products import multiply
from marl_rllib.networks.cells import tanh_
from marl_rllib.torch_internals import reshaped

LEAST_PRODUCTS = 4_000_000  # below this, a call through Python costs more than it saves
LEAST_TRACED_PRODUCTS = 24_000_000  # below this, compiled code is faster, except with tanh
LEAST_LEFT_OUT = 0.1  # with a smaller share of unwanted entries, skipping them saves no time
_threshold_backward = torch.ops.aten.threshold_backward.grad_input
_tanh_backward = torch.ops.aten.tanh_backward.grad_input
# Each function in place, and its gradient from that of its output, and the output.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Any], Callable[..., Any]]] = {
    "none": (lambda y: y, lambda g, y, out: g),
    "relu": (Tensor.relu_, lambda g, y, out: _threshold_backward(g, y, 0, grad_input=out)),
    "tanh": (tanh_, lambda g, y, out: _tanh_backward(g, y, grad_input=out)),
}


def repays(x: Tensor, weights: Sequence[Tensor], activation: str = "none") -> bool:
    fused = tracer.under_way.get() and activation != "tanh"
    least = LEAST_TRACED_PRODUCTS if fused else LEAST_PRODUCTS
    return (
        type(x) is Tensor  # an exporter's tensors have no sizes to compare
        and activation in ACTIVATIONS
        and weights[0].ndim == 2
        and x.shape[:-1].numel() * sum(map(Tensor.numel, weights)) >= least
        and x.is_cpu
        and not torch.is_autocast_enabled("cpu")
    )


def _entries(wanted: Tensor | None) -> Tensor | None:
    """Those to work out, or None for all."""
    if wanted is None or np.count_nonzero(wanted.numpy()) > (1 - LEAST_LEFT_OUT) * wanted.numel():
        return None
    return wanted.nonzero().squeeze(1)


def _picked(values: Tensor, entries: Tensor | None) -> Tensor:
    return values if entries is None else values.index_select(0, entries)


def _blank_results(names: str, x: Tensor, wanted: Any, layers: list[Tensor]) -> list[Tensor]:
    return [x.new_empty(x.shape[0], weight.shape[0]) for weight in layers[::2]]


def _forward(names: str, x: Tensor, wanted: Tensor | None, layers: list[Tensor]) -> list[Tensor]:
    """Each layer's outputs. All but the last have only the entries that were worked out."""
    results, entries = _blank_results(names, x, wanted, layers), _entries(wanted)
    y, places = _picked(x, entries), results
    if entries is not None:
        places = [each[: y.shape[0]] for each in (*results[:-1], torch.empty_like(results[-1]))]
    for name, weight, bias, out in zip(
        names.split(), layers[::2], layers[1::2], places, strict=True
    ):
        y = multiply(y, weight.t(), out)
        if bias.ndim == 1:
            y.add_(bias)
        elif entries is None:
            y.view(-1, *bias.shape).add_(bias)
        else:
            y.add_(bias.index_select(0, entries % len(bias)))
        ACTIVATIONS[name][0](y)
    if entries is not None:
        results[-1].zero_().index_copy_(0, entries, y)
    return results


def _blank_gradients(names: str, x: Tensor, wanted: Any, layers: list[Tensor], *rest: Any) -> Any:
    return [each.new_empty(each.shape) for each in (x[: len(x) * rest[-1]], *layers)]


def _backward(
    names: str,
    x: Tensor,
    wanted: Tensor | None,
    layers: list[Tensor],
    results: list[Tensor],
    gradient: Tensor,
    of_x: bool,
) -> list[Tensor]:
    """The gradients of `x`, which is empty unless `of_x`, and of the `layers`."""
    entries, found = _entries(wanted), []
    g, values = _picked(gradient, entries), [x, *results]
    if entries is not None:
        last = _picked(results[-1], entries) if results[-1].numel() else g
        values = [_picked(x, entries), *(each[: len(g)] for each in results[:-1]), last]
    for layer, name in reversed(list(enumerate(names.split()))):
        weight, bias = layers[2 * layer : 2 * layer + 2]
        out = torch.empty_like(g) if g is gradient else g
        g = ACTIVATIONS[name][1](g, values[layer + 1], out)
        if bias.ndim == 1:
            of_bias = g.sum(0)
        elif entries is None:
            of_bias = g.reshape(-1, *bias.shape).sum(0)
        else:
            of_bias = torch.zeros_like(bias).index_add_(0, entries % len(bias), g)
        found += [of_bias, multiply(g.t(), values[layer])]
        g = multiply(g, weight) if layer or of_x else x.new_empty(0, x.shape[1])
    if of_x and entries is not None:
        g = x.new_zeros(x.shape).index_copy_(0, entries, g)
    return [g, *reversed(found)]


for _name, _more, _function, _blank in (
    ("dense", "", _forward, _blank_results),
    ("dense_backward", ", Tensor[] results, Tensor g, bool of_x", _backward, _blank_gradients),
):
    _schema = f"(str names, Tensor x, Tensor? wanted, Tensor[] layers{_more}) -> Tensor[]"
    torch.library.define(f"marl_rllib::{_name}", _schema)
    torch.library.impl(f"marl_rllib::{_name}", "cpu", _function)
    torch.library.impl(f"marl_rllib::{_name}", "meta", _blank)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, names: str, x: Tensor, wanted: Tensor | None, *layers: Tensor) -> Any:
        *hidden, output = torch.ops.marl_rllib.dense.default(names, x, wanted, layers)
        context.names = names
        # The caller may write over an output whose value the backward pass does not need.
        last = x.new_empty(0) if names.endswith("none") else output
        context.save_for_backward(x, wanted, *layers, *hidden, last)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, wanted, *rest = context.saved_tensors
        depth, needed = len(rest) // 3, context.needs_input_grad[1]
        of_x, *others = torch.ops.marl_rllib.dense_backward.default(
            context.names, x, wanted, rest[:-depth], rest[-depth:], gradient, needed
        )
        return None, of_x if needed else None, None, *others


def dense(
    x: Tensor, layers: Sequence[Tensor], activations: Sequence[str], wanted: Tensor | None = None
) -> Tensor:
    """x [..., N, inputs] through `layers`: a weight, then its bias, and so on.

    The first bias may be [N, width], with a row for each agent. Outputs that are not `wanted`
    [..., N] may be left out, and mean nothing.
    """
    mask = None if wanted is None else wanted.flatten()
    y = _Dense.apply(" ".join(activations), x.flatten(0, -2), mask, *layers)
    return reshaped(y, [*x.shape[:-1], y.shape[-1]])
