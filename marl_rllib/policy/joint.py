"""All teams acting together in E copies. Training, evaluation and deployment all use this."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.data.batch import TeamObservation
from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.action_scale import ActionScale
from marl_rllib.policy.neighbors import links
from marl_rllib.policy.team import Act, TeamPolicy
from marl_rllib.trees import Tree, map_tensors


def columns(spec: EnvSpec, team: EnvSpec) -> slice | list[int]:
    """Where a team's agents are among all; a slice, which copies nothing, if they are adjacent."""
    indices = [spec.index[agent] for agent in team.agents]
    first = indices[0]
    adjacent = indices == list(range(first, first + len(indices)))
    return slice(first, first + len(indices)) if adjacent else indices


def _as_played(spec: EnvSpec, policies: Mapping[str, TeamPolicy]) -> EnvSpec:
    """A policy that has only seen a table keeps to the range of actions that it saw there."""
    seen = [policy.spec for policy in policies.values() if policy.spec.inferred]
    boxes = {
        agent: space
        for team in seen
        for agent, space in zip(team.agents, team.action_spaces, strict=True)
        if isinstance(space, spaces.Box)
    }
    played = tuple(map(boxes.get, spec.agents, spec.action_spaces))
    return replace(spec, action_spaces=played) if boxes else spec


class JointPolicy:
    def __init__(
        self,
        spec: EnvSpec,
        policies: Mapping[str, TeamPolicy],
        copies: int,
        generator: torch.Generator,
        acts: Mapping[str, Act] | None = None,
    ) -> None:
        """`policies` are by team, and live on the generator's device.

        `acts` are called in place of their step(): RLlib's runners act through RLModules.
        """
        self._acts = acts or {team: policy.step for team, policy in policies.items()}
        self.spec, self.policies, self.generator = spec, dict(policies), generator
        self.copies, self.device = copies, generator.device
        places = {team: columns(spec, policy.spec) for team, policy in policies.items()}
        self.columns = {  # a list would be copied to a GPU at each use
            team: each if isinstance(each, slice) else torch.tensor(each).to(self.device)
            for team, each in places.items()
        }
        self._members = {  # each agent's index in the team, or -1; the last entry is for -1
            team: torch.tensor([*(policy.spec.index.get(a, -1) for a in spec.agents), -1]).to(
                self.device
            )
            for team, policy in policies.items()
            if policy.needs_places
        }
        self.needs_places = bool(self._members)
        self.scale = ActionScale(_as_played(spec, self.policies), self.device)
        self.reset()

    def reset(self, mask: Tensor | None = None) -> None:
        """Forgets the episode in the copies where `mask` [E] holds, or in all."""
        if mask is None:
            self.memories = {
                team: policy.start(self.copies, self.device)
                for team, policy in self.policies.items()
            }
        else:
            self.memories = forget(self.memories, mask)

    def remember_from(self, other: "JointPolicy") -> None:
        """Takes over the memories of the agents that both have, bar those that changed in size."""
        for team, policy in self.policies.items():
            before = other.policies[team].spec.index
            shared = [agent for agent in policy.spec.agents if agent in before]
            here, there = ([index[it] for it in shared] for index in (policy.spec.index, before))
            for name, new in vars(self.memories[team]).items():
                old = getattr(other.memories[team], name)
                if new.shape[-1] == old.shape[-1]:
                    new[..., here, :] = old[..., there, :]

    def by_team(self, observation: Observation) -> dict[str, TeamObservation]:
        """Each team's share of an observation."""
        observations = {}
        for team, policy in self.policies.items():
            agents, last_action = self.columns[team], self.memories[team].last_action
            observations[team] = own = TeamObservation(
                obs=observation.obs[:, agents, : policy.spec.obs_size],
                state=observation.state,
                legal=observation.legal[:, agents, : policy.spec.action_size],
                alive=observation.alive[:, agents],
                acting=observation.acting[:, agents],
                last_action=policy.seen_action(self.memories[team]),
                waiting=None if observation.waiting is None else observation.waiting[:, agents],
            )
            if policy.spec.inferred:  # it keeps to the actions that it has seen, if it may
                seen = own.legal & policy.spec.action_slots().to(self.device)
                own.legal = torch.where(seen.any(-1, keepdim=True), seen, own.legal)
            if observation.advice is not None:
                own.advice = self.scale.for_team(observation.advice, agents, policy.spec)
            if policy.neighborhood:
                own.mean_action = policy.neighborhood.mean_action(
                    last_action, own.in_play, *self._places(team, observation)
                )
            if most := policy.max_neighbors:
                own.neighbors = links(own.acting, *self._places(team, observation), most)
        return observations

    def _places(self, team: str, observation: Observation) -> tuple[Tensor | None, Tensor | None]:
        """A team's positions, and its neighbours by their index in it."""
        position, neighbors, agents = (
            observation.position,
            observation.neighbors,
            self.columns[team],
        )
        if team not in self._members:
            return None, None
        return (
            None if position is None else position[:, agents],
            None if neighbors is None else self._members[team][neighbors[:, agents]],
        )

    @torch.no_grad()
    def act(
        self, observations: Mapping[str, TeamObservation], explore: bool, sample: bool | None = None
    ) -> dict[str, Tensor]:
        """Each team's actions, in its policy's units.

        A team that does not `explore` plays in its own mode, unless `sample` gives one for all.
        """
        actions, memories = {}, {}
        for team, act in self._acts.items():
            policy = self.policies[team]
            sampled = policy.sampled if sample is None else sample
            draw = sampled or (explore and policy.explores)
            actions[team], memories[team] = act(
                observations[team], self.memories[team], draw, self.generator
            )
        self.memories = memories
        return actions

    def for_env(self, actions: Mapping[str, Tensor]) -> Tensor:
        """The teams' actions as one tensor, in the environment's units."""
        shape = (self.copies, self.spec.size)
        if not self.spec.continuous:
            joint = torch.zeros(shape, dtype=torch.long, device=self.device)
            for team, action in actions.items():
                joint[:, self.columns[team]] = action
            return joint
        joint = torch.zeros(*shape, self.spec.action_size, device=self.device)
        for team, action in actions.items():
            action = self.policies[team].encode(action)  # one-hot, so argmax gives it back
            joint[:, self.columns[team], : action.shape[-1]] = action
        return self.scale.for_env(joint)


def forget(memories: Tree, mask: Tensor) -> Tree:
    """`memories` with zeros in the copies where `mask` holds."""

    def blanked(each: Tensor) -> Tensor:
        return each.masked_fill(mask.view(-1, *[1] * (each.ndim - 1)), 0) if each.numel() else each

    return map_tensors(blanked, memories)
