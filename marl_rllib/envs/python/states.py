"""A simulator's state as a flat vector."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from marl_rllib.envs.faults import EnvExit, described, warn_once
from marl_rllib.envs.python.simulator import Simulator
from marl_rllib.envs.spaces.gymnasium_spaces import from_gym
from marl_rllib.envs.spaces.observations import ObservationCodec, space_like
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

LARGEST_UNASKED = 2**17  # values, unless the joined observations have as many


class States:
    """The latest state of each copy. `lack` says why the joined observations stand in, if so."""

    def __init__(
        self, first: Simulator, declared: Any, spec: EnvSpec, copies: int, choice: str
    ) -> None:
        self.spec, self.lack, self.fault = spec.with_joined_state(), "", ""
        self.strict = False  # training sets it, and can then do without state() no longer
        self._choice = choice
        self._codec: ObservationCodec | None = None
        if choice == "observations":
            self.lack = "env.state asks for it"
        elif codec := self._codec_for(first, declared, choice):
            if choice == "auto" and codec.size > max(LARGEST_UNASKED, self.spec.state_size):
                self.lack = f"state() has {codec.size:,} values (set env.state: env to use it)"
            else:
                self._codec = codec
                self.spec = replace(spec, state_size=codec.size, state_space=codec.space)
        self.values = np.zeros((copies, self.spec.state_size * (not self.lack)), np.float32)
        # Whether every state so far has been the joined observations, and might go on being.
        self.repeats = choice == "auto" and not (self.lack or spec.turn_based)

    def _codec_for(self, first: Simulator, declared: Any, choice: str) -> ObservationCodec | None:
        try:
            state = first.state()
        except EnvExit:
            raise
        except Exception as error:
            # A wrapper may pass the call on to nothing, and PettingZoo's refusal needs `metadata`.
            missing = getattr(error, "name", "") in ("state", "metadata")
            if not (missing or isinstance(error, NotImplementedError)):
                self.lack = _raised(error)
            state = None
        if state is None:
            self.lack = self.lack or "the environment has no state()"
            if choice == "env":
                raise InputError(f"env.state: {self.lack}")
            return None
        if isinstance(declared := from_gym(declared), gymnasium.Space):
            with suppress(InputError):  # wrappers often leave the declared space behind
                return _fitted(declared, state)
        try:
            return _fitted(space_like(state), state)
        except InputError as error:
            if choice == "env":
                raise InputError(f"env.state: {error}") from None
            self.lack = str(error)
            return None

    def write(self, copy: int, simulator: Simulator, obs: NDArray[Any], final: bool) -> None:
        """If state() raises on an episode's `final` frame, the state before it stays.

        Until `strict` is set, that holds for any frame, and `fault` says so.
        """
        if self._codec is None:
            return
        try:
            state = simulator.state()
        except EnvExit:
            raise
        except Exception as error:
            if final and (self.strict or self._choice == "env"):
                warn_once(f"At an episode's end, {_raised(error)}, so the state before stands in.")
            elif self.strict:
                raise InputError(
                    f"state() raised {described(error)}. Fix it, or start a run with "
                    "env.state: observations."
                ) from error
            else:
                self.fault = self.fault or _raised(error)
            return
        try:
            self._codec.write(state, self.values[copy], "state()")
        except InputError as error:
            raise InputError(f"{error}. Keep its size when agents leave.") from None
        self.repeats = self.repeats and np.array_equal(self.values[copy], obs.ravel())


def _fitted(space: gymnasium.Space[Any], state: Any) -> ObservationCodec:
    codec = ObservationCodec(space)
    codec.write(state, np.zeros(codec.size, np.float32), "state()")
    return codec


def _raised(error: Exception) -> str:
    last_line = str(error).strip().rpartition("\n")[2]
    return f"state() raised {type(error).__name__} ({last_line:.100})"
