"""One copy's instance of a controller. It does not import torch."""

import copy
import inspect
import random
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from marl_rllib import imports
from marl_rllib.envs.controllers.names import Controller
from marl_rllib.envs.faults import described
from marl_rllib.envs.loading.arguments import parameters, takes_any_keyword
from marl_rllib.envs.spaces.numbers import Array, are_legal, dense_actions, numbers_of
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError


def load_controller(reference: str, where: str = "controller") -> Any:
    if not reference:
        raise InputError("A bundle holds no controller. Name one for that team with --against.")
    found = imports.load(reference, where)
    act = getattr(found, "act", None if isinstance(found, type) else found)
    if not callable(act):
        raise InputError(
            f"{where}: {reference} should be a function (observations, infos) -> actions, or a "
            "class that has such a method `act`."
        )
    return found


class Instance:
    def __init__(self, controller: Controller, agents: Sequence[str], spec: EnvSpec) -> None:
        found = load_controller(controller.reference)
        self.agents, self._spec = {agent: spec.index[agent] for agent in agents}, spec
        self._name = imports.split(controller.reference)[1]
        code = getattr(inspect.unwrap(getattr(found, "act", found)), "__code__", None)
        self._file = code and code.co_filename
        self._place = f" ({self._file}, line {code.co_firstlineno})" if code else ""
        self._own = (
            self._call(found) if isinstance(found, type) else self._call(copy.deepcopy, found)
        )

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            cause = f"{type(error).__name__}: {error}"
            if own := [frame for frame in frames if frame.filename == self._file]:
                cause += f" ({own[-1].filename}, line {own[-1].lineno})\n    {own[-1].line}"
            else:
                cause = described(error) if frames else cause + self._place
            raise InputError(f"the controller {self._name} raised {cause}") from error

    def reset(self, env: Any) -> None:
        if reset := getattr(self._own, "reset", None):
            takes_env = "env" in parameters(reset) or takes_any_keyword(reset)
            self._call(reset, **({"env": env} if takes_env else {}))

    def advise(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        indices: Sequence[int],
        legal: Array,
        advice: Array,
    ) -> None:
        """Writes into `advice` [N, A or 1], at the `indices` of the agents in `observations`."""
        actions = self._call(getattr(self._own, "act", self._own), dict(observations), infos)
        if isinstance(actions, list | tuple | np.ndarray) and len(actions) == len(observations):
            actions = dict(zip(observations, actions, strict=True))
        if not isinstance(actions, Mapping):
            raise self._fault(f"should return a dict of actions by agent, and gave {actions!r:.60}")
        for agent, index in zip(observations, indices, strict=True):
            if agent not in actions:
                raise self._fault(f"gave no action for agent {agent!r}")
            dense = self._checked(agent, actions[agent], index, legal[index])
            if self._spec.continuous:
                advice[index, : len(dense)] = dense
            else:
                advice[index] = dense.argmax()

    def _checked(self, agent: Any, action: Any, index: int, legal: Array) -> Array:
        codec, fits = self._spec.action_codecs[index], False
        try:
            dense, (fits,) = dense_actions(codec, numbers_of(codec.space, action)[None])
        except (ValueError, TypeError, LookupError):
            pass
        else:
            if fits and are_legal(codec, dense, legal[None])[0]:
                return np.asarray(dense[0])
        why = "its action mask forbids" if fits else f"is not in {codec.space}"
        raise self._fault(f"gave agent {agent!r} the illegal action {action!r:.60}, which {why}")

    def _fault(self, text: str) -> InputError:
        return InputError(f"the controller {self._name}{self._place} {text}.")


class Drawn:
    """A pool's controllers, of which one advises in each episode."""

    def __init__(self, controller: Controller, agents: Sequence[str], spec: EnvSpec) -> None:
        references = (controller.reference, *controller.others)
        self._instances = [Instance(Controller(each), agents, spec) for each in references]
        self.agents, self.advise = self._instances[0].agents, self._instances[0].advise

    def reset(self, env: Any) -> None:
        drawn = random.choice(self._instances)
        drawn.reset(env)
        self.advise = drawn.advise


def instance_of(controller: Controller, agents: Sequence[str], spec: EnvSpec) -> Instance | Drawn:
    return (Drawn if controller.others else Instance)(controller, agents, spec)
