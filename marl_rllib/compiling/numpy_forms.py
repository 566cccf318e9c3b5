"""NumPy's forms of the torch operations that acting takes most, with the same arguments."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
aten = torch.ops.aten


def _along(x: Array, dim: int, index: int | slice) -> tuple[int | slice, ...]:
    return (*[slice(None)] * (dim % x.ndim), index)


def _slice(x: Array, dim: int, start: int | None, end: int | None, step: int = 1) -> Array:
    return x[_along(x, dim, slice(start, end, step))]


def _slice_scatter(x: Array, part: Array, dim: int, start: int | None, end: int | None) -> Array:
    x = x.copy()
    x[_along(x, dim, slice(start, end))] = part
    return x


def _clamp(x: Array, low: Any = None, high: Any = None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _softmax(x: Array, dim: int, _: bool) -> Array:
    raised: Array = np.exp(x - x.max(dim, keepdims=True))
    raised /= raised.sum(dim, keepdims=True)
    return raised


def _sum(x: Array, dims: Sequence[int], keepdim: bool = False) -> Any:
    return x.sum(tuple(dims), keepdims=keepdim)


def _max(x: Array, dim: int, keepdim: bool = False) -> tuple[Any, Any]:
    return np.maximum.reduce(x, dim, keepdims=keepdim), x.argmax(dim, keepdims=keepdim)


FORMS: dict[Any, Callable[..., Any]] = {
    aten.add.Tensor: np.add,
    aten.sub.Tensor: np.subtract,
    aten.mul.Tensor: np.multiply,
    aten.div.Tensor: np.divide,
    aten.neg.default: np.negative,
    aten.log.default: np.log,
    aten.exp.default: np.exp,
    aten.tanh.default: np.tanh,
    aten.sigmoid.default: lambda x: np.tanh(x / 2) / 2 + 0.5,
    aten.relu.default: lambda x: np.maximum(x, 0),
    aten.addcmul.default: lambda x, left, right: x + left * right,
    aten.lerp.Tensor: lambda start, end, weight: start + weight * (end - start),
    aten.clamp.default: _clamp,
    aten.clamp.Tensor: _clamp,
    aten.lt.Tensor: np.less,
    aten.eq.Tensor: np.equal,
    aten.bitwise_not.default: np.invert,
    aten.bitwise_and.Tensor: np.bitwise_and,
    aten.bitwise_or.Tensor: np.bitwise_or,
    aten.where.self: np.where,
    aten.masked_fill.Scalar: lambda x, mask, value: np.where(mask, value, x),
    aten.mm.default: np.matmul,
    aten.bmm.default: np.matmul,
    aten.baddbmm.default: lambda bias, left, right: bias + left @ right,
    aten._softmax.default: _softmax,
    aten.sum.dim_IntList: _sum,
    aten.max.dim: _max,
    aten.cat.default: np.concatenate,
    aten.slice.Tensor: _slice,
    aten.slice_scatter.default: _slice_scatter,
    aten.select.int: lambda x, dim, index: x[_along(x, dim, index)],
    aten.transpose.int: np.ndarray.swapaxes,
    aten.permute.default: np.ndarray.transpose,
    operator.getitem: operator.getitem,
}
# If these keep the number and type of the values in this argument, they keep their order too.
RESHAPING = {
    aten.view.default: 0,
    aten._unsafe_view.default: 0,
    aten.expand.default: 0,
    aten.alias.default: 0,
    aten.unsqueeze.default: 0,
    aten.squeeze.dim: 0,
    aten.select.int: 0,
    aten.slice.Tensor: 0,
    aten.clone.default: 0,
    aten.detach.default: 0,
    aten._to_copy.default: 0,
    aten.copy.default: 1,
    aten.slice_scatter.default: 1,
}
