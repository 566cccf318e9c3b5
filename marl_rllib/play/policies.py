"""Opening what a run saved. None of this imports Ray."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from marl_rllib.algorithms.q_learning import QLearning
from marl_rllib.algorithms.registry import method_class
from marl_rllib.deploy.bundle import is_bundle
from marl_rllib.deploy.deployed import Policy
from marl_rllib.errors import InputError, unknown
from marl_rllib.policy.store import came_with
from marl_rllib.policy.wrappers import Wrapping
from marl_rllib.runs.policies import open_saved, policy_folder
from marl_rllib.storage import Source
from marl_rllib.torch_defaults import as_we_need_them
from marl_rllib.training import joint_q


@as_we_need_them()
def load_policy(
    source: Source,
    *,
    trial: str | int | None = None,
    checkpoint: str | int = "best",
    sample: bool | None = None,
    wrapped: bool = False,
    encoder: str | Mapping[str, str] | None = None,
    algorithm: str | Mapping[str, str] | None = None,
    communication: str | Mapping[str, str] | None = None,
) -> Policy:
    """Loads a trained policy, on the CPU.

    Args:
        source: The folder or URI of a run or a bundle, or what an Algorithm's `save_policy` or
            `save_to_path` wrote.
        trial: A trial's name or seed; by default the run's first, or a sweep's best.
        checkpoint: "best", "last", or the step of an evaluation.
        sample: Whether actions are drawn as in training. By default, each team plays as it did
            in the run's evaluations.
        wrapped: Whether you put the run's wrappers around your environment yourself, and not
            with the policy's `wrap`.
        encoder: Your own encoder's import path, or one for each team. A bundle that has such an
            encoder needs it, and a run does if the encoder has moved.
        algorithm: The same for your own algorithm, if it has its own network, head or policy.
        communication: The same for your own communication.
    """
    own = {"encoder": encoder, "algorithm": algorithm, "communication": communication}
    folder = policy_folder(source, trial)
    saved = open_saved(folder, trial, checkpoint, **own).in_mode(sample)
    # What a bundle names, or a run holds, may be a stranger's code.
    names = [] if is_bundle(folder) else [name for entry in saved.wrappers for name in entry]
    importable = [name for name in names if not came_with(folder, name)]
    return Policy(saved.spec, saved.policies, Wrapping(saved.wrappers, importable, wrapped))


@as_we_need_them()
def joint_q_table(
    source: Source,
    observations: Mapping[Any, Any],
    state: Any = None,
    *,
    trial: str | int | None = None,
    checkpoint: str | int = "last",
) -> NDArray[np.float32]:
    """Q_tot of each joint action of a team with a mixer, by agent's axis, in reward units.

    Args:
        source: As for `load_policy`, bar a bundle. So are `trial` and `checkpoint`.
        observations: The team's observations, by agent. Memory, if any, starts blank.
        state: The environment's `state()`; leave it out if the environment has none.
    """
    if is_bundle(policy_folder(source, trial)):
        raise InputError(f"{source} is a bundle, which holds no mixer. Pass the run.")
    saved = open_saved(source, trial, checkpoint)
    agents = {str(agent) for agent in observations}
    for name, policy in saved.policies.items():
        if agents == set(policy.spec.agents) and "algorithm" in saved.teams[name]:
            settings = dict(saved.teams[name]["algorithm"])
            kind = method_class(settings.pop("name"))
            with torch.random.fork_rng(devices=[]):
                method = kind(kind.Settings.parse(settings), policy.spec)
            if not isinstance(method, QLearning) or method.mixer is None:
                raise InputError("Only vdn, qmix, qplex and wqmix have a joint Q table.")
            method.load_state_dict(saved.weights[name], strict=False)  # targets are not saved
            return joint_q.joint_q_table(method, observations, state)
    if strangers := agents - set(saved.spec.agents):
        raise unknown("agent", strangers.pop(), saved.spec.agents)
    raise InputError("Pass the observations of all the agents of one team that learnt.")
