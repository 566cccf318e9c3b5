"""Multi-agent soft actor-critic: critics see all agents' observations and actions, as in MADDPG."""

from marl_rllib.algorithms.sac import SAC, SACSettings


class MASAC(SAC[SACSettings]):
    Settings = SACSettings
    summary = "Soft actor-critic with critics of everyone's observations and actions"
    central = watches_others = True
