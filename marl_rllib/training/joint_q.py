"""The team's value of every joint action, for studying small games."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from marl_rllib.algorithms.q_learning import QLearning
from marl_rllib.envs.python.dicts import DenseObservations
from marl_rllib.envs.python.tensors import read_dense
from marl_rllib.errors import InputError
from marl_rllib.policy.joint import JointPolicy

MOST_JOINT_ACTIONS = 100_000


@torch.no_grad()
def joint_q_table(
    method: QLearning[Any], observations: Mapping[Any, Any], state: Any = None
) -> NDArray[np.float32]:
    """Q_tot, with an axis per agent, in the environment's reward units. Memory starts blank."""
    spec = method.spec
    assert method.mixer is not None
    if method.settings.attends_for_state:
        raise InputError("A joint Q table needs a mixer of the state, and this one attends.")
    sizes = [codec.size for codec in spec.action_codecs]
    if math.prod(sizes) > MOST_JOINT_ACTIONS:
        raise InputError(f"A joint Q table holds at most {MOST_JOINT_ACTIONS:,} joint actions.")
    dense = DenseObservations(spec, copies=1)
    dense.write(0, observations, {})
    state = np.asarray(dense.obs if state is None else state, np.float32).reshape(1, -1)
    if method.uses_state and state.size != spec.state_size:
        raise InputError(f"Pass the environment's `state`, which has {spec.state_size} values.")
    acting = JointPolicy(spec, {"team": method.policy}, 1, torch.Generator())
    observation = acting.by_team(read_dense(dense, state))["team"]
    q, _ = method.policy.outputs(observation, acting.memories["team"])  # [1, N, A]
    joint = torch.cartesian_prod(*map(torch.arange, sizes)).view(1, -1, spec.size)
    same = q, observation.legal, observation.acting, method.state_normalizer(observation.state)
    q, *rest = (each.expand(*joint.shape[:2], *each.shape[1:]) for each in same)
    team_q = method.mix(method.mixer, q, joint, *rest) / method.reward_scaler.factor
    return np.asarray(team_q.view(sizes))
