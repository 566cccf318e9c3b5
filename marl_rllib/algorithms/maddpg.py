"""Multi-agent DDPG (Lowe et al., 2017): critics see all agents' observations and actions.

By default a team shares one actor, one critic and its mean reward. The paper's policy ensembles
and its inferred policies of other agents are absent.
"""

from typing import Any, ClassVar

from marl_rllib.algorithms.action_critics import CentralCriticSettings
from marl_rllib.algorithms.ddpg import DDPG, DDPGSettings
from marl_rllib.algorithms.presets import PLAIN, Preset


class MADDPGSettings(CentralCriticSettings, Preset, DDPGSettings):
    paper: ClassVar[dict[str, Any]] = PLAIN | {
        "share_weights": False,
        "critic_share_weights": False,
        "hidden": [64, 64],
        "critic_hidden": [64, 64],
        "reward": "own",
        "teammates": "replayed",
        "gamma": 0.95,
        "epsilon": {"start": 0.0, "end": 0.0},
        "lr": 1e-2,
        "critic_lr": 1e-2,
        "optimizer_eps": 1e-8,
        "grad_clip": 0.5,
        "tau": 0.01,
        "warmup_steps": lambda episode, _: 1_024 * episode,
        "steps_per_update": 100,
        "batch_steps": 1_024,
        "replay_steps": 1_000_000,
    }


class MADDPG(DDPG[MADDPGSettings]):
    Settings = MADDPGSettings
    summary = "DDPG with critics of everyone's observations and actions"
    central = watches_others = True
