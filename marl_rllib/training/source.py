"""Where a runner's rows come from. The learner does not know which kind of source it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from marl_rllib.data.batch import LOG_PROB, Batch
from marl_rllib.games.game import Episodes
from marl_rllib.networks.layers import along_rows
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.team import Act, TeamPolicy


@dataclass(kw_only=True)
class Sample:
    batches: dict[str, Batch]  # by team; row i is the same stretch of play in each
    episodes: Episodes
    env_steps: int
    seconds: float = 0.0  # that the copies took, waits for the learner aside


@dataclass(frozen=True)
class Players:
    """Each team's policy, and what to call in place of its step()."""

    policies: Mapping[str, TeamPolicy]
    acts: Mapping[str, Act] | None = None

    def load(self, weights: Mapping[str, Mapping[str, torch.Tensor]]) -> None:
        for team, state in weights.items():
            self.policies[team].load_state_dict(state)


class RowSource(ABC):
    @abstractmethod
    def collect(self, last: bool = False) -> Sample:
        """One collection. Unless it is the `last`, the next may be begun with the same weights."""

    @abstractmethod
    def restart(self, env_steps: int) -> None:
        """Starts new episodes, on random streams that no other moment of the run has."""

    def save(self) -> bytes | None:
        """The episodes under way, if they can be saved."""
        return None

    def load(self, saved: bytes, env_steps: int) -> None:
        self.restart(env_steps)

    def fail(self, error: BaseException) -> None:  # noqa: B027 - most never wait
        """From another thread: makes collect() raise this, and not wait for its rows."""

    def close(self) -> None:  # noqa: B027 - most have nothing to stop
        """Stops what goes on between calls. The environment stays open."""


@torch.no_grad()
def with_log_probs(
    batches: Mapping[str, Batch], plan: Plan, policies: Mapping[str, TeamPolicy]
) -> dict[str, Batch]:
    """With overlap, the learner's weights have moved on from the `policies` that played."""
    found = dict(batches)
    for name, team in plan.teams.items():
        if plan.overlap and team.algorithm and team.method_class.weighs_old_rows:
            with along_rows(batches[name].played):
                log_prob = policies[name].log_prob(batches[name])
            found[name] = replace(batches[name], extras=batches[name].extras | {LOG_PROB: log_prob})
    return found
