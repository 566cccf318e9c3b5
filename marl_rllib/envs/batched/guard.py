"""A user's batched environment: checked, copied, and completed with defaults."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.faults import close_safely, no_exit
from marl_rllib.envs.gradients import Gradients
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.masks import as_flags
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.torch_defaults import as_the_user_left_them


class Guarded(BatchedEnv):
    """So the environment may reuse its tensors, and leave out those that it has no use for."""

    is_users_own = True

    def __init__(self, env: Any, copies: int, device: torch.device, settings: EnvSettings) -> None:
        self._masks, self._gradients = settings.masks, Gradients(env)
        self._observed = torch.float32
        self.env, self.copies, self.device, self._steps = env, copies, device, 0
        try:
            if not isinstance(getattr(env, "spec", None), EnvSpec):
                raise InputError("env: a batched environment needs a `spec`, a marl_rllib.EnvSpec")
            self._values = _action_values(env.spec, device)
        except InputError:
            self.close()
            raise
        self.spec = env.spec
        if settings.state == "observations" or not env.spec.state_size:
            self.spec = env.spec.with_joined_state()
            self.no_state = (
                "env.state asks for it" if env.spec.state_size else "its state_size is 0"
            )
        self.won_by_survival = getattr(env, "won_by_survival", False)
        self._slots: Tensor = self.spec.action_slots().to(device)

    def observe_precisely(self, precise: bool) -> None:
        self._observed = torch.float64 if precise else torch.float32

    @no_exit
    @as_the_user_left_them()
    def seed(self, seed: int) -> None:
        self.env.seed(seed % 2**32)  # the most that NumPy's legacy generator and JAX take

    @no_exit
    def reset(self, mask: Tensor | None = None) -> Observation:
        self.env.with_state = self.with_state and not self.no_state
        self.env.with_places = self.with_places
        if mask is None:
            mask = torch.ones(self.copies, dtype=torch.bool, device=self.device)
        with self._gradients.for_a_call():
            seen = self.env.reset(mask)
        return self._completed(seen, None)

    @no_exit
    def step(self, action: Tensor) -> Step:
        if self._values is not None:
            action = self._values[torch.arange(self.spec.size, device=self.device), action]
        self._steps += 1
        with self._gradients.for_a_call():
            step, agents = self.env.step(action), self.spec.size
        if not isinstance(step, Step):
            raise InputError("env: step() must return a marl_rllib.Step")
        terminated = self._tensor(step.terminated, "terminated", torch.bool)
        common = np.ndim(step.reward) == 1 or tuple(np.shape(step.reward)[1:]) == (1,)
        reward = self._tensor(step.reward, "reward", torch.float32, 1 if common else agents)
        return Step(
            observation=self._completed(step.observation, terminated),
            reward=reward.expand(-1, agents),
            terminated=terminated,
            truncated=self._tensor(step.truncated, "truncated", torch.bool) & ~terminated,
            survivors=self._given(step.survivors, "survivors", torch.bool, agents)
            if step.survivors is not None
            else self._given(step.observation.alive, "alive", torch.bool, agents),
            info={name: self._info(each, name) for name, each in step.info.items()},
        )

    def _info(self, value: Any, name: str) -> Tensor:
        for_each_agent = np.shape(value)[1:] == (self.spec.size,)
        return self._tensor(value, name, torch.float32, *[self.spec.size] * for_each_agent)

    def _completed(self, seen: Any, terminated: Tensor | None) -> Observation:
        if not isinstance(seen, Observation):
            raise InputError("env: an observation must be a marl_rllib.Observation")
        spec, agents = self.spec, self.spec.size
        obs = self._tensor(seen.obs, "obs", self._observed, agents, spec.obs_size)
        state = obs.flatten(1)[:, : spec.state_size * self.with_state]
        if self.with_state and not self.no_state:
            state = self._tensor(seen.state, "state", self._observed, spec.state_size)
        alive = self._given(seen.alive, "alive", torch.bool, agents)
        if terminated is not None:
            alive = alive & ~terminated.unsqueeze(1)
        acting = alive & self._given(seen.acting, "acting", torch.bool, agents)
        completed = Observation(
            obs=obs,
            state=state,
            legal=self._legal(seen.legal),
            alive=alive,
            acting=acting,
            waiting=alive & ~acting if spec.turn_based else None,
        )
        places = {"position": torch.float32, "neighbors": torch.long} if self.with_places else {}
        for name, kind in places.items():
            if (value := getattr(seen, name)) is not None:
                setattr(completed, name, self._tensor(value, name, kind, agents, value.shape[-1]))
        return completed

    def _given(self, value: Any, name: str, kind: torch.dtype, *shape: int) -> Tensor:
        """A mask that holds everywhere if it is left out."""
        if value is None:
            return torch.ones(self.copies, *shape, dtype=kind, device=self.device)
        return self._tensor(value, name, kind, *shape)

    def _legal(self, mask: Any) -> Tensor:
        try:
            flags = None if mask is None else as_flags(torch.as_tensor(mask), self._masks)
        except ValueError as error:
            raise InputError(f"env: at step {self._steps}, `legal` {error}") from None
        return self._slots & self._given(flags, "legal", torch.bool, *self._slots.shape)

    def _tensor(self, value: Any, name: str, kind: torch.dtype, *shape: int) -> Tensor:
        """A copy of shape [E, *shape]. The last axis may come unflattened."""
        wanted, found = (self.copies, *shape), tuple(np.shape(value))
        lead = max(len(shape), 1)
        if value is None or found[:lead] != wanted[:lead] or math.prod(found) != math.prod(wanted):
            got = "nothing" if value is None else f"shape {list(found)}"
            raise InputError(
                f"env: at step {self._steps}, `{name}` should have shape {list(wanted)} (got {got})"
            )
        return (
            torch.as_tensor(value, dtype=kind).detach().to(self.device, copy=True).reshape(wanted)
        )

    @no_exit
    @as_the_user_left_them()
    def get_state(self) -> Any:
        return self.env.get_state() if hasattr(self.env, "set_state") else None

    @no_exit
    @as_the_user_left_them()
    def set_state(self, state: Any) -> None:
        self.env.set_state(state)

    def close(self) -> None:
        close_safely(self.env)


def _action_values(spec: EnvSpec, device: torch.device) -> Tensor | None:
    """[N, A, ...] the value in its agent's own space that each choice stands for."""
    if all(isinstance(space, spaces.Box) for space in spec.action_spaces):
        return None
    tables = {}
    for codec in dict.fromkeys(spec.action_codecs):
        if not codec.continuous and not isinstance(codec.space, spaces.Dict | spaces.Tuple):
            choices = np.arange(spec.action_size) % codec.size
            tables[codec] = np.array([codec.decode(choice) for choice in choices], np.int64)
    if len(tables) < len(set(spec.action_codecs)) or len({t.shape for t in tables.values()}) > 1:
        raise InputError(
            "env: a batched environment's actions must be all Box, all Discrete, or all "
            "MultiDiscrete or MultiBinary of one shape with at most 1,024 combinations"
        )
    return torch.from_numpy(np.stack([tables[codec] for codec in spec.action_codecs])).to(device)
