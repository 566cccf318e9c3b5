"""Adding numbers from the infos to the rewards that are learnt from."""

from collections.abc import Mapping
from dataclasses import replace

from marl_rllib.data.batch import Batch


def shaped(batch: Batch, weights: Mapping[str, float], agents: int) -> Batch:
    """Replay keeps the true rewards, so old rows get today's `weights`. The team has `agents`."""
    for name, weight in weights.items():
        bonus = batch.paying(weight * batch.info(name), agents)
        batch = replace(batch, reward=batch.reward + bonus.reward)
        if batch.team_reward is not None and bonus.team_reward is not None:
            batch.team_reward = batch.team_reward + bonus.team_reward
    return batch
