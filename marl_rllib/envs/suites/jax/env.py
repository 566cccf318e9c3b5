"""Copies of a jaxmarl environment behind the batched protocol."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from marl_rllib.envs.protocol import Observation, Step
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.envs.suites.jax.simulation import Frame, Simulation
from marl_rllib.trees import where

STARTS_AT_ONCE = 64  # on a CPU, whatever the number of copies, so that it compiles once
from_jax: Callable[[Any], Tensor] = torch.from_dlpack  # type: ignore[attr-defined]


class JaxEnv(SuiteEnv):
    """Starts are made ahead, many at a time, so a reset only copies a few rows."""

    interface = "jaxmarl"
    can_pause = True

    def __init__(self, simulation: Simulation, copies: int, device: torch.device) -> None:
        self.simulation, self.spec = simulation, simulation.spec
        self.copies, self.device = copies, device
        # Ray starts its processes with fork and then exec, which is safe beside JAX's threads.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning, "subprocess")
        warnings.filterwarnings("ignore", "scatter inputs have", FutureWarning)  # from JaxNav
        if not self.spec.state_size:
            self.join_observations("the environment has none")
        self._jax_device = _jax_device(device)
        self._on_cpu = self._jax_device.platform == "cpu"
        self._home = torch.device("cpu") if self._on_cpu else device  # where the frame is kept
        self._start, self._step = simulation.compiled(self._on_cpu, copies)
        self.offered = simulation.offered
        each, slots = copies * self.spec.size, self.spec.action_size
        self._flag_sizes = [each * slots, each, each, each, copies, copies]
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seed, self._episodes = seed % 2**32, 0
        self._spare: Frame | None = None  # the starts of the next episodes

    def reset(self, mask: Tensor | None = None) -> Observation:
        if mask is None or not hasattr(self, "_frame"):
            self._frame = self._starts(self.copies)
        elif self._on_cpu:
            index = mask.to(self._home).nonzero().squeeze(1)
            pairs = zip(self._frame, self._starts(len(index)), strict=True)
            self._frame = Frame(*(old.index_copy(0, index, new) for old, new in pairs))
        else:  # counting the mask would stall the GPU
            self._frame = Frame(*where(mask, (*self._starts(self.copies),), (*self._frame,)))
        return self._observe()

    def step(self, action: Tensor) -> Step:
        shape = self.copies, self.spec.size
        metrics = (*self.simulation.reported, *self.asked())
        action = action.to(self._home, torch.float32 if self.spec.continuous else torch.int32)
        with jax.default_device(self._jax_device):
            results = self._step(
                self._to_jax(self._frame.rows),
                self._to_jax(action),
                self.with_state and not self.no_state,
                metrics,
            )
        rows, obs, state, numbers, flags = map(from_jax, results)
        legal, alive, acting, *ends = flags.split_with_sizes(self._flag_sizes)
        self._frame = Frame(
            rows, obs, state, legal.view(*shape, -1), alive.view(shape), acting.view(shape)
        )
        survivors, terminated, truncated = (each.to(self.device) for each in ends)
        sizes = [alive.numel(), *[self.copies] * len(metrics)]
        reward, *info = numbers.to(self.device).split_with_sizes(sizes)
        return Step(
            observation=self._observe(),
            reward=reward.view(shape),
            terminated=terminated,
            truncated=truncated,
            survivors=survivors.view(shape),
            info=dict(zip(metrics, info, strict=True)),
        )

    def step_only(self, action: Tensor, mask: Tensor) -> Step:
        """All copies step, and the others are then put back."""
        before, step = self._frame, self.step(action)
        self._frame = Frame(*where(mask.to(self._home), (*self._frame,), (*before,)))
        return Step(
            observation=self._observe(),
            reward=step.reward.where(mask.unsqueeze(1), 0),
            terminated=step.terminated & mask,
            truncated=step.truncated & mask,
            survivors=step.survivors,
            info={name: each.where(mask, torch.nan) for name, each in step.info.items()},
        )

    def get_state(self) -> Any:
        return {"frame": list(self._frame), "seed": self._seed, "episodes": self._episodes}

    def set_state(self, state: Any) -> None:
        self._frame = Frame(*(each.to(self._home) for each in state["frame"]))
        self._seed, self._episodes, self._spare = state["seed"], state["episodes"], None

    def render(self) -> Any:
        return self.simulation.rules.picture(jax.tree.map(np.asarray, self.unpacked(0)[1]))

    def unpacked(self, copy: int) -> tuple[Any, Any]:
        """One copy's random key, and its state as jaxmarl has it."""
        return self.simulation.unpack(self._frame.rows[copy].cpu().numpy())

    def _starts(self, count: int) -> Frame:
        parts = [] if self._spare is None else [self._spare]
        made = sum(len(part.rows) for part in parts)
        while made < count or not parts:
            size = STARTS_AT_ONCE if self._on_cpu else self.copies
            episodes = (self._episodes + made + np.arange(size)).astype(np.uint32)
            with jax.default_device(self._jax_device):
                starts = self._start(np.uint32(self._seed), episodes)
            parts.append(Frame(*map(from_jax, starts)))
            made += size
        spare = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        taken, left = zip(
            *(it.split_with_sizes([count, made - count]) for it in spare), strict=True
        )
        self._spare, self._episodes = Frame(*left), self._episodes + count
        return Frame(*taken)

    def _to_jax(self, tensor: Tensor) -> Any:
        """On a CPU, a compiled call takes NumPy's view sooner than DLPack's."""
        return tensor.numpy() if self._on_cpu else jax.dlpack.from_dlpack(tensor.contiguous())

    def _observe(self) -> Observation:
        shown = self._frame[1:]
        if self._home != self.device:
            shown = tuple(each.to(self.device) for each in shown)
        obs, state, legal, alive, acting = shown
        return Observation(
            obs=obs,
            state=state if self.with_state and not self.no_state else self.joined(obs),
            legal=legal,
            alive=alive,
            acting=acting,
            waiting=alive & ~acting if self.spec.turn_based else None,
        )


def _jax_device(device: torch.device) -> Any:
    """The same GPU, if the installed JAX can use it, and else the CPU."""
    if device.type == "cuda" and jax.default_backend() == "gpu":
        return jax.devices("gpu")[torch.empty(0, device=device).get_device()]
    return jax.devices("cpu")[0]
