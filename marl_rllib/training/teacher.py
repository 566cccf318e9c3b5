"""A saved policy, or random play, that says what it would do in the learner's place."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_rllib.envs.controllers.advised import Advised, Adviser, with_controllers
from marl_rllib.envs.protocol import BatchedEnv, Observation
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.trees import where


class _Teacher(Adviser):
    """It remembers what the learner saw and did."""

    def __init__(
        self, env: BatchedEnv, policies: Mapping[str, TeamPolicy], generator: torch.Generator
    ) -> None:
        super().__init__(agent for each in policies.values() for agent in each.spec.agents)
        self._joint = JointPolicy(env.spec, policies, env.copies, generator)
        self.needs_places = self._joint.needs_places
        self._next = self._joint.memories

    def forget(self, starting: Tensor) -> None:
        self._joint.reset(starting)

    def advise(self, observation: Observation, due: Tensor) -> Tensor:
        joint, before = self._joint, self._joint.memories
        self._seen = joint.by_team(observation)
        actions = joint.act(self._seen, explore=False)
        self._next, joint.memories = joint.memories, before
        return joint.for_env(actions)

    def note(self, action: Tensor, moved: Tensor) -> None:
        joint = self._joint
        for team, policy in joint.policies.items():
            taken = joint.scale.for_team(action, joint.columns[team], policy.spec)
            last_action = policy.last_action(self._seen[team], joint.memories[team], taken)
            self._next[team].last_action = last_action
        joint.memories = where(moved, self._next, joint.memories)


def with_advice(env: BatchedEnv, plan: Plan, generator: torch.Generator) -> BatchedEnv:
    """From the teams' controllers, and from the teacher."""
    env = with_controllers(env, plan.controllers)
    seats = {name: seat for name, seat in plan.teacher.items() if not seat.controller}
    policies = {name: seat.build_policy().to(env.device) for name, seat in seats.items()}
    return Advised(env, _Teacher(env, policies, generator)) if policies else env
