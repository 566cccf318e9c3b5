"""How long training's episodes are, which turns a cost for each step into an episode's."""

from collections.abc import Sequence

from marl_rllib.planning.plan import Plan

EPISODES_AVERAGED = 100


class EpisodeLength:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.mean, self.count = plan, 0.0, 0

    def add(self, lengths: Sequence[int]) -> None:
        if lengths:
            self.count = min(self.count, max(EPISODES_AVERAGED, len(lengths))) + len(lengths)
            self.mean += (sum(lengths) - len(lengths) * self.mean) / self.count

    def at(self, env_steps: int) -> float:
        """Until one has ended, they are at least as long as each copy has played."""
        at_random = self._plan.findings.played.episode_steps
        return self.mean or at_random or env_steps / self._plan.copies
