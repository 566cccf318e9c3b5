"""Multi-agent DDPG (Lowe et al., 2017): critics see all agents' observations and actions.

By default a team shares one actor, one critic and its mean reward. For the paper's form, set
share_weights and critic_share_weights to false, and reward to own.
"""

from marl_rllib.algorithms.ddpg import DDPG, DDPGSettings


class MADDPG(DDPG[DDPGSettings]):
    Settings = DDPGSettings
    summary = "DDPG with critics of everyone's observations and actions"
    central = watches_others = True
