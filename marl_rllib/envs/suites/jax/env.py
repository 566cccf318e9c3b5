"""Copies of a jaxmarl environment behind the batched protocol."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from marl_rllib.envs.protocol import Observation, Step
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.envs.suites.jax.simulation import Frame, Simulation, Wanted
from marl_rllib.trees import where

STARTS_AT_ONCE = 64  # whatever the number of copies, so that it compiles once
from_jax: Callable[[Any], Tensor] = torch.from_dlpack  # type: ignore[attr-defined]


class JaxEnv(SuiteEnv):
    """On a CPU. Starts are made ahead, many at a time, so a reset only copies a few rows."""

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
        self._cpu = jax.devices("cpu")[0]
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
        else:
            self._frame = self._restarted(mask)
        return self._observe()

    def _restarted(self, mask: Tensor) -> Frame:
        index = mask.nonzero().squeeze(1)
        pairs = zip(self._frame, self._starts(len(index)), strict=True)
        return Frame(*(old.index_copy(0, index, new) for old, new in pairs))

    def _stepped(self, action: Tensor, metrics: Wanted) -> Iterable[Tensor]:
        """What Simulation.step() gives. A compiled call takes NumPy's view sooner than DLPack's."""
        step, with_state = self.simulation.compiled(self.copies)[1], self.with_state
        given = self._frame.rows.numpy(), action.numpy(), with_state and not self.no_state
        with jax.default_device(self._cpu):
            return map(from_jax, step(*given, metrics))

    def step(self, action: Tensor) -> Step:
        shape = self.copies, self.spec.size
        metrics = Wanted(self.summed_infos, (*self.simulation.reported, *self.asked()))
        action = action.to(torch.float32 if self.spec.continuous else torch.int32)
        rows, obs, state, numbers, flags = self._stepped(action, metrics)
        legal, alive, acting, *ends = flags.split_with_sizes(self._flag_sizes)
        survivors, terminated, truncated = ends
        self._frame = Frame(
            rows, obs, state, legal.view(*shape, -1), alive.view(shape), acting.view(shape)
        )
        sizes = [alive.numel()] * (1 + len(metrics.by_agent)) + [self.copies] * len(metrics.means)
        reward, *info = numbers.split_with_sizes(sizes)
        return Step(
            observation=self._observe(),
            reward=reward.view(shape),
            terminated=terminated,
            truncated=truncated,
            survivors=survivors.view(shape),
            agent_info={name: info.pop(0).view(shape) for name in metrics.by_agent},
            info=dict(zip(metrics.means, info, strict=True)),
        )

    def step_only(self, action: Tensor, mask: Tensor) -> Step:
        """All copies step, and the others are then put back."""
        before, step = self._frame, self.step(action)
        self._frame = where(mask, self._frame, before)
        return Step(
            observation=self._observe(),
            reward=step.reward.where(mask.unsqueeze(1), 0),
            terminated=step.terminated & mask,
            truncated=step.truncated & mask,
            survivors=step.survivors,
            info={name: each.where(mask, torch.nan) for name, each in step.info.items()},
            agent_info={n: it.where(mask.unsqueeze(1), 0) for n, it in step.agent_info.items()},
        )

    def get_state(self) -> Any:
        return {"frame": list(self._frame), "seed": self._seed, "episodes": self._episodes}

    def set_state(self, state: Any) -> None:
        self._frame = Frame(*(each.to(self.device) for each in state["frame"]))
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
            episodes = (self._episodes + made + np.arange(STARTS_AT_ONCE)).astype(np.uint32)
            with jax.default_device(self._cpu):
                starts = self.simulation.compiled(self.copies)[0](np.uint32(self._seed), episodes)
            parts.append(Frame(*(from_jax(each).to(self.device) for each in starts)))
            made += STARTS_AT_ONCE
        spare = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        taken, left = zip(
            *(it.split_with_sizes([count, made - count]) for it in spare), strict=True
        )
        self._spare, self._episodes = Frame(*left), self._episodes + count
        return Frame(*taken)

    def _observe(self) -> Observation:
        _, obs, state, legal, alive, acting = self._frame
        return Observation(
            obs=obs,
            state=state if self.with_state and not self.no_state else self.joined(obs),
            legal=legal,
            alive=alive,
            acting=acting,
            waiting=alive & ~acting if self.spec.turn_based else None,
        )
