"""One VMAS simulator, with a random stream of its own and all agents in one tensor."""

import linecache
import random
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
import vmas
from torch import Tensor
from vmas.simulator.environment import Environment

from marl_rllib.envs.spaces.gymnasium_spaces import keyed_leaves
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import unknown
from marl_rllib.seeds import seeded
from marl_rllib.torch_defaults import as_the_user_left_them


class VMASSimulator:
    def __init__(
        self, scenario: Any, copies: int, device: torch.device, kwargs: Mapping[str, Any]
    ) -> None:
        self._device = device
        # Inference mode trims each of VMAS's thousands of small operations, and forbids gradients.
        self._mode: Callable[[], AbstractContextManager[Any]] = (
            torch.inference_mode if isinstance(scenario, str) else as_the_user_left_them
        )
        self.seed(0)  # some scenarios draw as they are built, and all instances should be alike
        with self.running(), warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            self.env = env = vmas.make_env(
                scenario, copies, device, clamp_actions=True, terminated_truncated=True, **kwargs
            )
        unused = " ".join(str(each.message) for each in warned if "not used" in str(each.message))
        for name in kwargs:
            if f"{name!r}:" in unused:
                raise unknown("argument", name, _arguments(env.scenario), "env.kwargs")
        names = tuple(agent.name for agent in env.agents)
        self.spec = EnvSpec(names, tuple(env.observation_space), tuple(env.action_space))
        self._keys = [[keys for keys, _ in keyed_leaves(it)] for it in self.spec.observation_spaces]

    def seed(self, seed: int) -> None:
        self.stream: list[Any] = [
            torch.Generator().manual_seed(seed).get_state(),
            np.random.RandomState(seed % 2**32).get_state(),
            random.Random(seed).getstate(),
        ]

    @contextmanager
    def running(self) -> Iterator[None]:
        """For every call into VMAS, whose instances would otherwise share one random stream."""
        shared, on_gpu = Environment.vmas_random_state, self._gpu_stream()
        others, shared[:] = shared[:], self.stream
        try:
            with on_gpu, self._mode():
                yield
        finally:
            self.stream, shared[:] = shared[:], others

    def _gpu_stream(self) -> AbstractContextManager[None]:
        """VMAS's stream covers only the CPU. It seeds the GPU's, which so needs no saving."""
        if self._device.type == "cpu":
            return nullcontext()
        seeds = random.Random(0)
        seeds.setstate(self.stream[2])
        seed, self.stream[2] = seeds.getrandbits(63), seeds.getstate()
        torch.cuda.init()
        return seeded(torch.cuda.default_generators, seed)

    def saved_stream(self) -> list[Any]:
        of_torch, (kind, words, *rest), of_python = self.stream
        return [of_torch, (kind, words.tolist(), *rest), of_python]

    def restore_stream(self, saved: list[Any]) -> None:
        of_torch, (kind, words, *rest), of_python = saved
        self.stream = [of_torch.cpu(), (kind, np.array(words, np.uint32), *rest), of_python]

    def stacked(self, observations: list[Any]) -> Tensor:
        """[E, N, O]. Call it outside running(), since autograd refuses what is made there."""
        copies, size, vectors = self.env.num_envs, self.spec.obs_size, []
        for observation, paths in zip(observations, self._keys, strict=True):
            parts = [reduce(getitem, keys, observation).reshape(copies, -1) for keys in paths]
            if missing := size - sum(part.shape[1] for part in parts):
                parts.append(parts[0].new_zeros(copies, missing))
            vectors += parts
        return torch.cat(vectors, 1).detach().float().view(copies, -1, size)


def _arguments(scenario: Any) -> list[str]:
    """Scenarios take **kwargs, so only their source names what they read."""
    source = "".join(linecache.getlines(scenario.make_world.__code__.co_filename))
    own = re.findall(r"kwargs\.(?:pop|get)\(\s*[\"'](\w+)", source)
    return [*own, "continuous_actions", "max_steps"]
