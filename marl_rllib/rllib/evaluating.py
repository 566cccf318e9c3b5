"""A trial's evaluations: how many episodes it can afford, and whether training waits for them."""

import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_LEN_MEAN,
    EPISODE_RETURN_MEAN,
    NUM_ENV_STEPS_SAMPLED,
    NUM_EPISODES,
)
from torch import Tensor

from marl_rllib.envs.faults import warn_once
from marl_rllib.games.episodes import Cancelled
from marl_rllib.games.game import Episodes
from marl_rllib.planning.evaluations import FEWEST_EPISODES, steps_allowed
from marl_rllib.policy.store import Weights
from marl_rllib.rllib.callbacks import Hooks
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.trainer import Trainer
from marl_rllib.training.metrics import return_metrics
from marl_rllib.trees import map_tensors


@dataclass(frozen=True)
class Scored:
    """The weights that an evaluation beside training plays, since training moves on from them."""

    env_steps: int
    weights: Weights


class Evaluating:
    def __init__(self, algorithm: Trainer) -> None:
        self._algorithm, self._plan = algorithm, algorithm.plan
        self.waits = False  # even where it need not, as when a score decides what happens next
        self.scored: Scored | None = None  # by the scores last given, unless they are the current
        self._episode_steps = 0.0  # the mean, in the latest of training's episodes
        self._thread = ThreadPoolExecutor(1)
        self._under_way: tuple[Future[tuple[Episodes, int]], Scored] | None = None

    def note_training(self, episodes: Episodes) -> None:
        if len(episodes):
            self._episode_steps = float(episodes.lengths.float().mean())
            self._algorithm.env_runner.evaluator.expect(int(episodes.lengths.max()))

    @property
    def is_beside_training(self) -> bool:
        return self._plan.paced and not self.waits

    def after_iteration(self, due: bool, final: bool) -> dict[str, Any]:
        """Starts an evaluation if one is `due`, and gives the metrics of any that has ended."""
        algorithm = self._algorithm
        if self.is_beside_training and algorithm.next_round_may_be_last:
            return self._collect()  # an iteration reports one score, and the next has its own
        if not due:
            return self._collect() if self._under_way and self._under_way[0].done() else {}
        earlier = self._collect()
        if not (episodes := self._affordable(final)):
            return earlier
        if final or not self.is_beside_training:
            return self.now(episodes, final)
        weights = map_tensors(Tensor.clone, algorithm.on_learner(JointLearner.weights))
        played = self._thread.submit(self._prepared(episodes, final=False))
        played.add_done_callback(self._pass_on_error)
        self._under_way = played, Scored(algorithm.env_steps, weights)
        return earlier

    def after_data_updates(self, before: int) -> dict[str, Any]:
        """A run that goes on to take steps is scored only once it has learnt from its data."""
        plan, now = self._plan, self._algorithm.data_updates
        every = plan.data_updates if plan.steps else plan.evaluate_every
        due = now == plan.data_updates or before // every < now // every
        return self.now(plan.evaluation_episodes) if due else {}

    def _pass_on_error(self, played: "Future[Any]") -> None:
        """To training, which may be far from the end of a collection."""
        error, source = played.exception(), self._algorithm.env_runner.source
        if error and source and not isinstance(error, Cancelled):
            source.fail(error)

    def raise_if_failed(self) -> None:
        if self._under_way and self._under_way[0].done():
            self._under_way[0].result()

    def now(self, episodes: int, final: bool = False) -> dict[str, Any]:
        self._collect()
        self.scored = None
        return self._metrics(*self._prepared(episodes, final)())

    def _affordable(self, final: bool) -> int:
        """Episodes grow as a policy learns to survive. With too few left, it saves up for later."""
        plan, planned = self._plan, self._plan.evaluation_episodes
        if not (plan.evaluation_share and self._episode_steps):
            return planned
        allowed = steps_allowed(plan.evaluation_share, plan.steps, plan.findings.steps_taken)
        left = allowed * self._algorithm.env_steps / plan.steps - self._algorithm.evaluation_steps
        count = min(int(left / self._episode_steps), planned)
        if final:
            return max(count, 1)
        return count if count >= min(planned, FEWEST_EPISODES) else 0

    def _hooks(self) -> Hooks:
        return Hooks(self._algorithm.config, self._algorithm.callbacks)

    def _prepared(self, episodes: int, final: bool) -> "partial[tuple[Episodes, int]]":
        algorithm = self._algorithm
        self._hooks().call(
            "on_evaluate_start", algorithm=algorithm, metrics_logger=algorithm.metrics
        )
        weights = algorithm.on_learner(lambda learner: learner.acting_weights())
        envs, players = algorithm.env_runner.ready_to_evaluate(weights, final)
        return partial(algorithm.env_runner.evaluator.play, envs, players, episodes)

    def _collect(self) -> dict[str, Any]:
        if not self._under_way:
            return {}
        (played, self.scored), self._under_way = self._under_way, None
        return self._metrics(*played.result()) | {"env_steps": self.scored.env_steps}

    def _metrics(self, episodes: Episodes, steps: int) -> dict[str, Any]:
        plan, algorithm = self._plan, self._algorithm
        algorithm.evaluation_steps += steps
        algorithm.lost_episodes += algorithm.env_runner.newly_lost_episodes()
        if not len(episodes):
            warnings.warn("No episode ended within an evaluation's steps.", stacklevel=1)
        if episodes.cut.any() and plan.finds_episode_steps:
            warn_once(
                f"Evaluation cuts episodes after {int(episodes.lengths[episodes.cut].max()):,} "
                "steps, because they seem endless, so its scores are not of whole episodes. Set "
                "evaluation.max_episode_steps to choose the limit."
            )
        counted = plan.evaluation_steps or int(episodes.lengths.sum())
        counts = {NUM_EPISODES: len(episodes), NUM_ENV_STEPS_SAMPLED: counted}
        metrics = {
            **return_metrics(episodes, plan, evaluating=True),
            ENV_RUNNER_RESULTS: in_rllib_terms(episodes) | counts,
        }
        self._hooks().call(
            "on_evaluate_end",
            algorithm=algorithm,
            metrics_logger=algorithm.metrics,
            evaluation_metrics=metrics,
        )
        return metrics

    def close(self) -> None:
        """Gives up the evaluation that is under way."""
        if self._under_way:
            with self._algorithm.env_runner.evaluator.cancelled():
                self._under_way[0].exception()
        self._under_way = None


def in_rllib_terms(episodes: Episodes) -> dict[str, float]:
    """RLlib's `episode_return_mean` is the sum over all agents."""
    if not len(episodes):
        return {}
    return {
        EPISODE_RETURN_MEAN: float(episodes.returns.sum(1).mean()),
        EPISODE_LEN_MEAN: float(episodes.lengths.float().mean()),
    }
