"""Multi-agent soft actor-critic: critics see all agents' observations and actions, as in MADDPG."""

from marl_rllib.algorithms.action_critics import CentralCriticSettings
from marl_rllib.algorithms.sac import SAC, SACSettings


class MASACSettings(CentralCriticSettings, SACSettings):
    pass


class MASAC(SAC[MASACSettings]):
    Settings = MASACSettings
    summary = "Soft actor-critic with critics of everyone's observations and actions"
    central = watches_others = True
