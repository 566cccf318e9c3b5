"""What the pickles in RLlib's checkpoints of version 0.1 name, and has since moved."""

import sys
from types import ModuleType

from marl_rllib.algorithms import coma, counterfactual
from marl_rllib.envs.loading import lookup
from marl_rllib.rllib.callbacks import make_callback

_configuring = ModuleType("marl_rllib.experiment.configuring")
vars(_configuring)["_make_callback"] = make_callback
sys.modules.update({"marl_rllib.envs.finding": lookup, _configuring.__name__: _configuring})
vars(counterfactual)["CounterfactualSettings"] = coma.COMASettings
