"""vmas/SCENARIO: all copies in one VMAS simulator."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import vmas
from PIL import Image
from torch import Tensor

from marl_rllib.envs.batched.base import whole
from marl_rllib.envs.loading.arguments import blaming_kwargs, parameters
from marl_rllib.envs.pictures.vmas import draw_world
from marl_rllib.envs.protocol import Observation, Step
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.envs.suites.vmas.simulator import VMASSimulator
from marl_rllib.envs.suites.vmas.spares import Spares
from marl_rllib.envs.suites.vmas.tensors import holder_of, tensors_in
from marl_rllib.errors import InputError

# These keep part of their state outside tensors with a row per copy: a goal, a mass or a plan.
IRREGULAR = (
    *("football", "het_mass", "road_traffic"),
    *("simple_adversary", "simple_push", "simple_reference", "simple_speaker_listener"),
)


class Vmas(SuiteEnv):
    interface = "VMAS"

    def __init__(
        self, scenario: Any, copies: int, device: torch.device, kwargs: Mapping[str, Any]
    ) -> None:
        """`scenario` is the name of one of VMAS's, or an instance of a user's."""
        build = partial(VMASSimulator, scenario, device=device, kwargs=kwargs)
        self.simulator, self.copies, self.device = build(copies), copies, device
        # A user's scenario may keep its state anywhere.
        self._regular = isinstance(scenario, str) and scenario not in IRREGULAR
        self._spares = Spares(build, copies) if self._regular and copies > 1 else None
        self.spec = self.simulator.spec
        self.join_observations("VMAS has none")
        self._legal = self.spec.action_slots().to(device).repeat(copies, 1, 1)
        self._everyone = torch.ones(copies, self.spec.size, dtype=torch.bool, device=device)
        self._obs: Tensor | None = None

    def seed(self, seed: int) -> None:
        self.simulator.seed(seed)
        if self._spares:
            self._spares.seed(seed)

    def reset(self, mask: Tensor | None = None) -> Observation:
        simulator, env = self.simulator, self.simulator.env
        index = None if mask is None else mask.nonzero().squeeze(1)
        if index is None or self._obs is None or len(index) == self.copies:
            with simulator.running():
                observations = env.reset()
            self._obs = simulator.stacked(observations)
        elif len(index) and self._spares:
            self._obs = self._spares.start(simulator, index, self._obs)
        elif len(index):
            *others, last = index.tolist()
            with simulator.running():
                for copy in others:
                    env.reset_at(copy, return_observations=False)
                observations = env.reset_at(last)
            self._obs = self._obs.index_copy(0, index, simulator.stacked(observations)[index])
        return self._observe(self._obs, self._everyone)

    def step(self, action: Tensor) -> Step:
        actions = list(action.unbind(1))
        if self.spec.continuous:
            codecs = self.spec.action_codecs
            actions = [each[:, : codec.size] for each, codec in zip(actions, codecs, strict=True)]
        with self.simulator.running():
            observations, rewards, terminated, late, infos = self.simulator.env.step(actions)
        self._obs = self.simulator.stacked(observations)
        terminated = terminated.clone()
        self.offered = tuple(
            {name: 0 for info in infos for name, it in info.items() if self._is_number(it)}
        )
        return Step(
            observation=self._observe(self._obs, self._everyone & ~terminated.unsqueeze(1)),
            reward=torch.stack([each.reshape(self.copies) for each in rewards], 1).detach().float(),
            terminated=terminated,
            truncated=late & ~terminated,
            survivors=self._everyone,
            info={name: _mean(infos, name) for name in self.asked()},
            agent_info={name: self._by_agent(infos, name) for name in self.summed_infos},
        )

    def get_state(self) -> Any:
        if not self._regular:
            return None
        return {
            "tensors": [(path, it.clone()) for path, it in tensors_in(self.simulator.env).items()],
            "stream": self.simulator.saved_stream(),
            "spares": self._spares and (self._spares.origin, self._spares.used),
            "obs": self._obs,
        }

    def set_state(self, state: Any) -> None:
        shape = self._legal.shape if self.spec.continuous else self._everyone.shape
        self.step(self._legal.new_zeros(shape, dtype=torch.float32))  # makes what steps add
        for path, tensor in state["tensors"]:
            holder_of(self.simulator.env, path)[path[-1]] = tensor.clone()
        self.simulator.restore_stream(state["stream"])
        if self._spares:
            self._spares.seed(*state["spares"])
        self._obs = state["obs"]

    def render(self) -> Image.Image:
        return draw_world(self.simulator.env)

    def _by_agent(self, infos: list[dict[str, Tensor]], name: str) -> Tensor:
        none = torch.zeros(self.copies, device=self.device)
        return torch.stack([it.get(name, none).detach().flatten().float() for it in infos], 1)

    def _is_number(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.numel() == self.copies

    def _observe(self, obs: Tensor, alive: Tensor) -> Observation:
        agents = self.simulator.env.agents
        return Observation(
            obs=obs,
            state=self.joined(obs),
            legal=self._legal,
            alive=alive,
            acting=alive,
            position=torch.stack([it.state.pos for it in agents], 1) if self.with_places else None,
        )


def _mean(infos: list[dict[str, Tensor]], name: str) -> Tensor:
    """[E] over the agents that have it."""
    return torch.stack(
        [info[name].detach().flatten().float() for info in infos if name in info]
    ).mean(0)


def names() -> list[str]:
    return [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]


def make(scenario: str, /, copies: int, device: torch.device, **kwargs: Any) -> Vmas:
    return make_vmas(scenario, f"vmas/{scenario}", copies, device, **kwargs)


def make_vmas(
    scenario: Any,
    env_name: str,
    copies: int,
    device: torch.device,
    /,
    continuous_actions: bool = True,
    max_steps: int | None = 100,
    **kwargs: Any,
) -> Vmas:
    if reserved := kwargs.keys() & parameters(vmas.make_env).keys():
        name = min(reserved)
        raise InputError(f"env.kwargs.{name}: the trainer sets this argument of VMAS itself")
    if not isinstance(continuous_actions, bool):
        raise InputError(
            f"env.kwargs.continuous_actions: should be true or false (got {continuous_actions!r})"
        )
    limit = None if max_steps is None else whole("max_steps", max_steps, 1, 10**7)
    with blaming_kwargs(env_name, kwargs):
        given = {"continuous_actions": continuous_actions, "max_steps": limit, **kwargs}
        return Vmas(scenario, copies, device, given)
