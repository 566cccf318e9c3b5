"""The part of the Algorithm that checkpoints and evaluations work with."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from marl_rllib.planning.plan import Plan
from marl_rllib.rllib.config import MARLConfig
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.rllib_internals import AlgorithmBase, actors, local_learner
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.rllib.workers import Workers

Result = TypeVar("Result")


class Trainer(AlgorithmBase):
    """A trial's plan, its workers, and the counts of what it has done."""

    config: MARLConfig
    plan: Plan
    last_step: int
    env_steps = episodes = lost_episodes = probe_steps = evaluation_steps = 0
    data_updates = 0  # which come before the first step

    @property
    def progress(self) -> int:
        return self.data_updates + self.env_steps

    @property
    def position(self) -> int:
        """What periods count, and what files are named for: steps or, without any, updates."""
        return self.env_steps if self.plan.steps else self.data_updates

    @property
    def is_learning_from_data(self) -> bool:
        return self.data_updates < self.plan.data_updates

    @property
    def is_done(self) -> bool:
        return self.env_steps >= self.last_step and not self.is_learning_from_data

    @property
    def next_round_may_be_last(self) -> bool:
        return 0 < self.last_step - self.env_steps <= self.plan.most_steps_in_a_round

    @cached_property
    def samplers(self) -> Workers[JointEnvRunner]:
        return Workers(self.env_runner, actors(self.env_runner_group), replaced=True)

    @cached_property
    def learners(self) -> Workers[JointLearner]:
        return Workers(local_learner(self.learner_group), actors(self.learner_group), False)

    def forget_workers(self) -> None:
        """Before it is set up again."""
        for name in ("samplers", "learners"):
            self.__dict__.pop(name, None)

    def on_learner(self, call: Callable[[JointLearner], Result]) -> Result:
        """On the first, whose weights are every learner's."""
        return self.learners.first(call)

    @abstractmethod
    def forget_work_under_way(self) -> None:
        """Of weights that are being replaced."""
