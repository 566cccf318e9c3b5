"""What the adapters of batched suites have in common."""

from torch import Tensor

from marl_rllib.envs.inspection import Inspection
from marl_rllib.envs.protocol import BatchedEnv


class SuiteEnv(BatchedEnv):
    """Fills in every field, and never writes into a tensor that it has returned."""

    offered: tuple[str, ...] = ()  # the numbers in the suite's infos, which env.metrics may name

    def inspect(self) -> Inspection:
        return Inspection(numbers=self.offered)

    def asked(self) -> list[str]:
        return [name for name in self.reductions if name in self.offered]

    def join_observations(self, why: str) -> None:
        """Lets the joined observations stand in for a state."""
        self.spec, self.no_state = self.spec.with_joined_state(), why

    def joined(self, obs: Tensor) -> Tensor:
        """[E, N * O], or [E, 0] if nothing reads the state."""
        return obs.flatten(1)[:, : self.spec.state_size * self.with_state]
