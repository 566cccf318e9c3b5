"""Multi-agent DQN: IQL in which each agent's Q also sees its whole team's observations.

It sees them when acting too, so the policy cannot be split over separate machines.
"""

from typing import Any

from marl_rllib.algorithms.q_learning import IndependentQSettings, QLearning
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.blueprints import Blueprint, JointObservationBlueprint


class MADQN(QLearning[IndependentQSettings]):
    Settings = IndependentQSettings
    summary = "DQN in which each agent sees the joint observation, also when acting"

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        return JointObservationBlueprint(spec, settings, super().blueprint(settings, spec).head)
