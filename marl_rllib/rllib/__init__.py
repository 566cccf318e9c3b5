"""The RLlib subclasses: written once, for every algorithm."""

from marl_rllib.systems import require_posix

require_posix()
