"""One team's policy. Acting and learning build the network's inputs with the same code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from marl_rllib import imports
from marl_rllib.data.batch import Batch, TeamObservation
from marl_rllib.data.masked import greedy
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.networks.agent import AgentNetwork
from marl_rllib.networks.encoders import Encoder, Part
from marl_rllib.networks.own import MakeNetwork, OwnNetwork
from marl_rllib.policy.heads import HEADS, Head, uniform_like
from marl_rllib.policy.mean_field import Neighborhood
from marl_rllib.policy.settings import PolicySettings
from marl_rllib.policy.windows import windows
from marl_rllib.trees import tensor_tree

EXTRA = "extra"  # the part of a policy that holds the weights which an RLModule added
_OWN_PARTS = ("encoder", "communication")


@tensor_tree
@dataclass(kw_only=True)
class Memory:
    """What a team remembers within an episode: zeros at its start, and empty where unused."""

    history: Tensor  # [E, K, N, O] the observations before this one
    last_action: Tensor  # [E, N, A]
    memory: Tensor  # [E, N, H] the recurrent layer's


Act = Callable[[TeamObservation, Memory, bool, torch.Generator], tuple[Tensor, Memory]]


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a team's policy, bar the weights.

    An algorithm whose policy has other inputs or another form derives from it.
    """

    spec: EnvSpec  # of the team's agents only
    settings: PolicySettings
    head: str
    # The `name` and other settings of a user's algorithm, if only that can build its policy.
    algorithm: Mapping[str, Any] | None = None
    watched: tuple[EnvSpec, ...] = ()  # the other teams that such an algorithm is built with
    plays: tuple[str, ...] = ()  # the agents that it acts for, if not all

    @property
    def has_own_code(self) -> bool:
        return bool(self.algorithm) or ":" in self.settings.encoder + self.settings.communication

    @property
    def observations_seen(self) -> int:
        """How many of them one agent's inputs hold."""
        return self.settings.window

    def observed(self, own: Tensor) -> list[Tensor]:
        """Those observations, from each agent's `own` [B, T, N, window * O]."""
        return [own]

    def mean_field(self) -> Neighborhood | None:
        """The agents whose mean action each agent also sees."""
        return None

    def network_settings(self) -> dict[str, Any]:
        """The keys of an `algorithm` section that shape the policy, with their values."""
        return self.settings.model_dump(include=set(PolicySettings.model_fields))

    def build(self) -> "NetworkPolicy":
        """A policy to load weights into. Making it leaves the global random stream as it was."""
        with torch.random.fork_rng(devices=[]):
            policy = self._by_algorithm(self.algorithm) if self.algorithm else self._usual_policy()
        policy.blueprint = self
        return policy.requires_grad_(False)

    def _usual_policy(self) -> "NetworkPolicy":
        return NetworkPolicy(self)

    def _by_algorithm(self, section: Mapping[str, Any]) -> "NetworkPolicy":
        method = imports.load(section["name"], "algorithm")
        if not issubclass(getattr(method, "Policy", object), NetworkPolicy):
            raise InputError(f"algorithm: {section['name']} is not a subclass of marl_rllib.Method")
        # Acting needs no mixer's code, and a stranger's file must not get to name any.
        barred = {"name", "mixer_kwargs", *(f"{k}{s}" for k in _OWN_PARTS for s in ("", "_kwargs"))}
        barred |= {"mixer"} if ":" in str(section.get("mixer")) else set()
        given = {key: value for key, value in section.items() if key not in barred}
        settings = method.Settings.parse({**self.to_json()["settings"], **given}, "algorithm")
        policy: NetworkPolicy = method(settings, self.spec, self.watched).policy
        return policy

    def to_json(self) -> dict[str, Any]:
        return {
            "spec": self.spec.to_json(),
            "settings": self.settings.model_dump(include=set(PolicySettings.model_fields)),
            "head": self.head,
            **self._stored_form(),
            **({"algorithm": dict(self.algorithm)} if self.algorithm else {}),
            **({"watched": [each.to_json() for each in self.watched]} if self.watched else {}),
            **({"plays": list(self.plays)} if self.plays else {}),
        }

    def _stored_form(self) -> dict[str, Any]:
        """The keys by which `read_blueprint` tells the subclasses apart."""
        return {"joint_observation": False, "neighborhood": None}


class TeamPolicy(nn.Module, ABC):
    sampled = False  # its mode: it draws its actions as in training, whenever it plays
    explores = True  # a frozen team keeps to its mode while the others train
    blueprint: Blueprint  # unless it is random
    neighborhood: Neighborhood | None = None
    max_neighbors = 0  # of an agent, if they communicate over a graph
    sees_last_action = False

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec

    @property
    def mode(self) -> str:
        return "sampled" if self.sampled else "greedy"

    @property
    def precise(self) -> bool:
        """Whether it needs its observations in 64 bits."""
        blueprint = getattr(self, "blueprint", None)
        return blueprint is not None and blueprint.settings.normalize_observations == "precise"

    def in_mode(self, sample: bool | None) -> Self:
        """The same weights, sampled or greedy. With None, it keeps its own mode."""
        if sample is None:
            return self
        other = copy(self)
        other.sampled = sample
        return other

    def log_prob(self, batch: Batch) -> Tensor:
        """[B, T, N] of the stored actions, under this policy."""
        raise NotImplementedError

    def start(self, copies: int, device: torch.device) -> Memory:
        return self._blank(copies, device, past=0, action=0, memory=0)

    def _blank(
        self, copies: int, device: torch.device, past: int, action: int, memory: int
    ) -> Memory:
        agents = self.spec.size
        return Memory(
            history=torch.zeros(copies, past, agents, self.spec.obs_size, device=device),
            last_action=torch.zeros(copies, agents, action, device=device),
            memory=torch.zeros(copies, agents, memory, device=device),
        )

    @abstractmethod
    def step(
        self,
        observation: TeamObservation,
        memory: Memory,
        explore: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, Memory]:
        """Actions [E, N], or [E, N, A] with bounded dimensions in -1..1, and the next memory."""

    @abstractmethod
    def next_actions(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """[B, T, N, A] what the team would do after each step, encoded, without exploring."""

    def outputs(self, observation: TeamObservation, memory: Memory) -> tuple[Tensor, Tensor]:
        """The network's outputs [E, N, A] for one moment, and its memory afterwards."""
        raise NotImplementedError

    def seen_action(self, memory: Memory) -> Tensor:
        """[E, N, A] each agent's last action, where A is 0 unless that is an input."""
        return memory.last_action if self.sees_last_action else memory.last_action[..., :0]

    def last_action(self, observation: TeamObservation, memory: Memory, action: Tensor) -> Tensor:
        """What the memory holds once the acting agents have taken `action`."""
        if not memory.last_action.shape[-1]:
            return memory.last_action
        return torch.where(observation.acting[..., None], self.encode(action), memory.last_action)

    def taken(self, batch: Batch) -> Tensor:
        """[B, T, N, A] the stored actions, encoded; zeros for agents that did not act."""
        return self.encode(batch.action) * batch.acting[:, :-1, :, None]

    def encode(self, action: Tensor) -> Tensor:
        """Actions as network inputs [..., N, A]."""
        if self.spec.continuous:
            return action
        choices = torch.arange(self.spec.action_size, device=action.device)
        return (action.unsqueeze(-1) == choices).float()


def in_mode(policies: Mapping[str, TeamPolicy], sample: bool | None) -> dict[str, TeamPolicy]:
    return {team: policy.in_mode(sample) for team, policy in policies.items()}


class RandomPolicy(TeamPolicy):
    """Uniform over the legal actions, or between the bounds."""

    @property
    def mode(self) -> str:
        return "random"

    def step(
        self,
        observation: TeamObservation,
        memory: Memory,
        explore: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, Memory]:
        return self._draw(observation.legal, generator), memory

    def next_actions(self, batch: Batch, generator: torch.Generator) -> Tensor:
        return self.encode(self._draw(batch.legal[:, 1:], generator)) * batch.acting[:, 1:, :, None]

    def _draw(self, legal: Tensor, generator: torch.Generator) -> Tensor:
        noise = uniform_like(legal, generator)
        return (2 * noise - 1) * legal if self.spec.continuous else greedy(noise, legal)


class NetworkPolicy(TeamPolicy):
    """Builds each agent's inputs, passes them through a network, and lets a head pick actions."""

    def __init__(
        self, blueprint: Blueprint, head: Head | None = None, make_own: MakeNetwork | None = None
    ) -> None:
        super().__init__(blueprint.spec)
        spec, settings = blueprint.spec, blueprint.settings
        head = head or HEADS[blueprint.head](spec, settings.share_weights)
        usual_head = type(head) in HEADS.values()
        self.blueprint = replace(blueprint, head=head.name) if usual_head else blueprint
        self._past = settings.window - 1
        self.neighborhood, self.sees_last_action = blueprint.mean_field(), settings.last_action
        action_inputs = settings.last_action + (self.neighborhood is not None)
        self._held_actions = spec.action_size if action_inputs else 0
        self.input_parts = [
            Part.observations(spec, blueprint.observations_seen, own=True),
            Part(spec.action_size * action_inputs),
        ]
        self.input_size = sum(part.total for part in self.input_parts)
        self.normalizer = settings.standardizer(Part.observations(spec))
        stack = None if settings.share_weights else spec.size
        encoder = Encoder(self.input_parts, settings, stack)
        self.max_neighbors = settings.max_neighbors if settings.communication == "graph" else 0
        self.network: Any
        if (own := make_own(encoder.size, head.outputs) if make_own else None) is not None:
            if settings.communication != "none":
                raise InputError(
                    "algorithm.communication: a network of your own has no such layer."
                )
            remembers = settings.memory != "none"
            self.network = OwnNetwork(
                own, "make_network", head.outputs, remembers, encoder.if_needed()
            )
        else:
            self.network = AgentNetwork(
                encoder.size,
                head.outputs,
                agents=spec.size,
                hidden=settings.hidden,
                nonlinearity=settings.activation,
                memory=settings.memory,
                shared=settings.share_weights,
                agent_id=settings.agent_id,
                layer_norm=settings.layer_norm,
                encoder=encoder.if_needed(),
                communication=settings.communication_layer(stack),
                pointer=settings.pointer(spec, stack) if head.outputs == spec.action_size else None,
            )
        self.head, self._usual_head = head, usual_head

    @torch.no_grad()
    def shrink_outputs(self) -> None:
        """So that it starts close to uniform, or to the middle of the range."""
        if isinstance(self.network, AgentNetwork):
            for parameter in self.network.head.parameters():
                parameter.mul_(0.1)

    def start(self, copies: int, device: torch.device) -> Memory:
        return self._blank(copies, device, self._past, self._held_actions, self.network.memory_size)

    def inputs(self, batch: Batch) -> Tensor:
        """[B, T+1, N, inputs]"""
        return self._inputs(batch, batch.obs, batch.history, batch.episode if self._past else None)

    def _inputs(
        self,
        observation: TeamObservation,
        obs: Tensor,
        history: Tensor,
        episode: Tensor | None = None,
    ) -> Tensor:
        """`obs` is the observation's, with an axis of time."""
        x: Tensor = self.normalizer(torch.cat([history, obs], 1) if self._past else obs)
        if self._past and episode is None:
            x = x.transpose(1, 2).flatten(2).unsqueeze(1)  # oldest first
        elif episode is not None:
            counted = (
                observation.acting if self.spec.turn_based else torch.ones_like(observation.acting)
            )
            blank = self.normalizer(torch.zeros_like(obs[0, 0]))
            x = windows(x, counted, episode, blank)
        parts = self.blueprint.observed(x)
        for actions in (observation.last_action, observation.mean_action):
            if actions is not None and actions.shape[-1]:
                parts.append(actions.view(*obs.shape[:3], -1))
        return torch.cat(parts, -1) if len(parts) > 1 else x

    def unroll(
        self,
        batch: Batch,
        inputs: Tensor | None = None,
        network: nn.Module | None = None,
        frames: slice = slice(None),
        *,
        dead: bool = True,
        head: bool = True,
    ) -> Tensor:
        """The outputs [B, T+1, N, A] along stored rows, of the policy's `network` or of a copy.

        Without the `dead` it is faster, and the outputs of agents that are not alive mean nothing.
        """
        inputs = self.inputs(batch) if inputs is None else inputs
        wanted = None if dead or not self._usual_head else batch.alive  # a user's head may read all
        if isinstance(self.network, OwnNetwork):
            wanted = batch.alive
        output: Tensor = (network or self.network)(
            inputs,
            batch.memory,
            batch.acting,
            frames,
            batch.played,
            wanted,
            head,
            **self._links(batch),
        )
        return output

    def log_prob(self, batch: Batch) -> Tensor:
        output = self.unroll(batch, frames=slice(-1), dead=False)
        return self.head.assess(output, batch.legal[:, :-1], batch.action)[0]

    def from_trunk(self, trunk: Tensor, batch: Batch) -> Tensor:
        """The outputs, from what unroll() gives without its `head`."""
        output: Tensor = self.network.head(trunk)
        return self.network.pointer(output, self.inputs(batch)) if self.network.pointer else output

    def next_actions(self, batch: Batch, generator: torch.Generator) -> Tensor:
        action = self._choose(self.unroll(batch, dead=False), batch.legal, self.sampled, generator)
        return (self.encode(action) * batch.acting[..., None])[:, 1:]

    def _choose(
        self, output: Tensor, legal: Tensor, draw: bool, generator: torch.Generator
    ) -> Tensor:
        return self.head.sample(output, legal, generator) if draw else self.head.best(output, legal)

    def outputs(self, observation: TeamObservation, memory: Memory) -> tuple[Tensor, Tensor]:
        x = self._inputs(observation, observation.obs[:, None], memory.history)
        output, hidden = self.network.step(
            x, memory.memory, observation.acting, observation.alive, **self._links(observation)
        )
        return output, hidden

    def _links(self, observation: TeamObservation) -> dict[str, Tensor | None]:
        return {"neighbors": observation.neighbors} if self.max_neighbors else {}

    def step(
        self,
        observation: TeamObservation,
        memory: Memory,
        explore: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, Memory]:
        output, hidden = self.outputs(observation, memory)
        action = self._choose(output, observation.legal, explore, generator)
        history, last_action = memory.history, self.last_action(observation, memory, action)
        if self._past:
            history = torch.cat([history[:, 1:], observation.obs[:, None]], 1)
            if self.spec.turn_based:
                history = torch.where(observation.acting[:, None, :, None], history, memory.history)
        return action, Memory(history=history, last_action=last_action, memory=hidden)
