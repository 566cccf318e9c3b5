"""A jaxmarl environment whose tensors are on a GPU."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor

from marl_rllib.compiling.captured import outside
from marl_rllib.envs.suites.jax.env import JaxEnv, from_jax
from marl_rllib.envs.suites.jax.simulation import FAST, Frame, RowCodec, Simulation, Wanted
from marl_rllib.trees import where


class JaxEnvOnGpu(JaxEnv):
    """To hand an array over takes longer than to simulate a step, so a step passes one each way.

    It brings a new start for every copy, since to ask which need one would stall the GPU.
    """

    is_pure = True
    _following: Frame | None = None  # the starts that the last step brought, until they are used

    @property
    def tensors(self) -> dict[str, Any]:
        return {"_frame": self._frame}

    def _restarted(self, mask: Tensor) -> Frame:
        following, self._following = self._following or self._starts(self.copies), None
        return where(mask, following, self._frame)

    def _stepped(self, action: Tensor, metrics: Wanted) -> Iterable[Tensor]:
        given = torch.cat([self._frame.rows, action.flatten(1).view(torch.int32)], 1)
        step, codec = _packed_step(self.simulation, given.shape, action.shape, metrics)
        results, self._following = codec.tensors(outside(step, given, sum(codec.sizes)))
        return tuple(results)


@cache
def _packed_step(
    simulation: Simulation, shape: torch.Size, actions: torch.Size, metrics: Wanted
) -> tuple[Callable[[Tensor], Tensor], RowCodec]:
    """It runs on the GPU if the installed JAX can use one, and else on the CPU."""

    @jax.jit
    def step(given: Array) -> tuple[tuple[Array, ...], Frame]:
        rows, action = jnp.split(given, [sum(simulation.codec.sizes)], 1)
        action = action.view(jnp.float32 if simulation.spec.continuous else jnp.int32)
        results = simulation.step(rows, action.reshape(actions), True, metrics)
        return results, simulation.restart(results[0])

    codec = RowCodec(jax.eval_shape(step, jax.ShapeDtypeStruct(tuple(shape), jnp.int32)))
    on_gpu = jax.default_backend() == "gpu"
    packed = jax.jit(lambda it: codec.pack(step(it)), compiler_options=None if on_gpu else FAST)

    def call(given: Tensor) -> Tensor:
        array = jax.dlpack.from_dlpack(given) if on_gpu else given.cpu().numpy()
        return from_jax(packed(array)).to(given.device)

    return call, codec
