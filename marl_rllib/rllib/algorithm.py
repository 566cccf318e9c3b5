"""The Algorithm: sample, learn, and now and then evaluate."""

import json
import os
import threading
import time
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from pyarrow import fs
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_LEN_MEAN,
    EPISODE_RETURN_MEAN,
    EVALUATION_RESULTS,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)
from ray.tune.utils import flatten_dict

from marl_rllib.compiling.products import threads
from marl_rllib.errors import InputError
from marl_rllib.games.game import Episodes
from marl_rllib.policy import store
from marl_rllib.policy.weight_files import DESCRIPTION
from marl_rllib.rllib.callbacks import UNSUPPORTED_HOOKS, Hooks
from marl_rllib.rllib.checkpoint import capture, conditions, restore, without_stale
from marl_rllib.rllib.config import MARLConfig
from marl_rllib.rllib.delivery import Round, Summary
from marl_rllib.rllib.evaluating import Evaluating, in_rllib_terms
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.local import start_ray
from marl_rllib.rllib.module import TeamModule
from marl_rllib.rllib.plain_data import replace_plans
from marl_rllib.rllib.rllib_internals import abandon_at_exit, finish_update
from marl_rllib.rllib.rounds import Rounds
from marl_rllib.rllib.stop_request import StopRequest
from marl_rllib.rllib.trainer import Trainer
from marl_rllib.runs.checkpoints import Checkpoint, Damaged
from marl_rllib.runs.trial import DATA_UPDATES
from marl_rllib.storage import is_uri
from marl_rllib.torch_defaults import as_we_need_them
from marl_rllib.training.metrics import mirrors_results, return_metrics

LONGEST_ITERATION_STEPS = 10_000
DATA_ITERATIONS = 40
_TRAINING = "training"  # the folder of our own checkpoint, inside RLlib's
_POLICY = "policy"
_ACTING = ("forward_inference", "_forward_inference", "_forward")


class MARLAlgorithm(Trainer):
    """An iteration ends after a hundredth of the run, at most 10,000 steps, or at an evaluation."""

    def __init__(self, config: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(config, MARLConfig):
            config.validate()  # a bad config starts no Ray
        start_ray()  # before Tune's Trainable, which would look for this host's outside address
        super().__init__(config, *args, **kwargs)

    @as_we_need_them()
    def setup(self, config: MARLConfig) -> None:
        self._was_planned = config.prepared_plan is not None  # by a run, or from a checkpoint
        self.plan = config.prepared_plan or config.make_plan()
        for warning in self.plan.warnings:
            warnings.warn(warning, stacklevel=1)
        self.stop_request = StopRequest()
        # Held while the learners are unfit to be saved: during an update, and after one has failed.
        self.learning = threading.Lock()
        self.last_step = self.plan.steps  # a run that is extended keeps its schedules
        self.pause_every = self.plan.evaluate_every  # another period at which iterations end
        self.pause_at = 0  # and a step at which one does
        self.probe_steps = self.plan.findings.steps_taken
        self.evaluating = Evaluating(self)
        self._rounds: Rounds | None = None
        self._report: dict[str, float] = {}
        self._latest = {EPISODE_RETURN_MEAN: float("nan"), EPISODE_LEN_MEAN: float("nan")}
        hooks = Hooks(config)
        for name in filter(hooks.__getitem__, UNSUPPORTED_HOOKS):
            raise InputError(f"{name} is not supported. Use on_episode_end or on_sample_end.")
        # Given a seed, RLlib derives streams that other runs share. All of ours come from the plan.
        unseeded = config.copy(copy_frozen=False)
        unseeded.plan, unseeded.prepared_plan, unseeded.seed = self.plan, None, None
        self.config = unseeded.copy(copy_frozen=True)
        super().setup(self.config)
        abandon_at_exit(self.learner_group)
        unseeded.seed = self.plan.seed
        self.config = unseeded.copy(copy_frozen=True)

    def _iteration_end(self) -> int:
        report_every = min(max(self.plan.steps // 100, 1), LONGEST_ITERATION_STEPS)
        periods = (report_every, self.plan.evaluate_every, self.pause_every, self.last_step)
        ends = [(self.env_steps // period + 1) * period for period in periods]
        if self.pause_at > self.env_steps:
            ends.append(self.pause_at)
        return min(ends)

    @property
    def rounds(self) -> Rounds:
        self._rounds = self._rounds or Rounds(self.plan, self.samplers, len(self.learners))
        return self._rounds

    def forget_work_under_way(self) -> None:
        self.evaluating.close()
        self._rounds = None

    def training_step(self) -> None:
        if self.is_learning_from_data or not self.plan.steps:
            self._learn_from_data()
        else:
            self._play_and_learn()

    def _learn_from_data(self) -> None:
        total, began = self.plan.data_updates, time.perf_counter()
        periods = [max(total // DATA_ITERATIONS, 1), total]
        periods += [] if self.plan.steps else [self.plan.evaluate_every, self.pause_every]
        end = min((self.data_updates // period + 1) * period for period in periods)
        span = range(self.data_updates, min(end, total))
        self.learning.acquire()
        held_out = self.learners.each(partial(JointLearner.update_from_data, span=span))[0]
        self.data_updates = span.stop
        self.learning.release()
        self._report = self._counts_and_losses() | held_out
        self._report["system/learn_seconds"] = seconds = time.perf_counter() - began
        self._report["system/updates_per_second"] = len(span) / seconds
        self._count_steps(0)

    def _counts_and_losses(self) -> dict[str, float]:
        by_team, logged = zip(*self.learners.each(JointLearner.report), strict=True)
        self.metrics.aggregate(list(logged), key=LEARNER_RESULTS)
        counts = {"env_steps": self.env_steps, "episodes": self.episodes}
        counts |= {DATA_UPDATES: self.data_updates} if self.plan.data else {}
        return {**counts, **flatten_dict({"loss": by_team[0]})}

    def _count_steps(self, steps: int) -> None:
        key = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
        self.metrics.log_value(key, steps, reduce="lifetime_sum")

    def _play_and_learn(self) -> None:
        first, end = self.env_steps, self._iteration_end()
        seconds: dict[str, float] = defaultdict(float)
        summaries: list[Summary] = []
        weights = self.on_learner(lambda learner: learner.acting_weights(for_training=True))
        while not summaries or self._goes_on(end):
            began = time.perf_counter()
            self.evaluating.raise_if_failed()
            collected = self.rounds.next(weights, self.env_steps, self.next_round_may_be_last)
            span = range(self.env_steps, self.env_steps + collected.env_steps)
            summaries += collected.summaries
            sampled = time.perf_counter()
            self.learning.acquire()
            weights = self._learn(collected, span)
            self.env_steps = span.stop
            self.learning.release()
            seconds["sample"] += sampled - began
            seconds["learn"] += time.perf_counter() - sampled
        self._gather_metrics(summaries, self.env_steps - first, seconds)

    def _goes_on(self, end: int) -> bool:
        """An evaluation beside training is reported before the last round, which has its own."""
        reports = self.evaluating.is_beside_training and self.next_round_may_be_last
        return self.env_steps < end and not (reports or self.stop_request.made())

    def _learn(self, collected: Round, span: range) -> store.Weights:
        """Gives the weights to sample with next."""
        group, shares = self.learner_group, collected.shares
        steps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: span.stop, NUM_ENV_STEPS_SAMPLED: len(span)}
        told: dict[str, Any] = {"timesteps": steps, "return_state": True}
        if self.plan.prioritises_snapshots:
            told["results"] = mirrors_results(collected.episodes, self.plan)
        if self.plan.constraints:
            told["lengths"] = collected.episodes.lengths.tolist()
        if group.is_local:
            results = group.update(batch=shares[0].rows, **told)
        else:
            group.update(batches=shares, async_update=True, **told)
            results = finish_update(group)
        for result in results:
            if result and "weights" in result:
                return cast(store.Weights, result["weights"])
        return self.on_learner(lambda learner: learner.acting_weights(for_training=True))

    def _gather_metrics(
        self, summaries: list[Summary], steps: int, seconds: dict[str, float]
    ) -> None:
        episodes = Episodes.join([each.episodes for each in summaries])
        self.episodes += len(episodes)
        self.lost_episodes += sum(each.lost_episodes for each in summaries)
        self.evaluating.note_training(episodes)
        logged_by_runners = [each.logged for each in summaries if each.logged]
        self.metrics.aggregate(logged_by_runners, key=ENV_RUNNER_RESULTS)
        self._count_steps(steps)
        self._latest |= in_rllib_terms(episodes)
        self._report = {
            **self._counts_and_losses(),
            **return_metrics(episodes, self.plan),
            "system/steps_per_second": steps / sum(seconds.values()),
            "system/sample_fraction": seconds["sample"] / sum(seconds.values()),
            **{f"system/{work}_seconds": spent for work, spent in seconds.items()},
        }

    @as_we_need_them()
    def step(self) -> dict[str, Any]:
        """RLlib's result, and beside it the metrics file's names as flat keys."""
        with threads(max(int(self.config.num_cpus_for_main_process), 1)):  # as the trial asked
            return self._iterate()

    def _iterate(self) -> dict[str, Any]:
        before, updates_before, plan = self.env_steps, self.data_updates, self.plan
        result: dict[str, Any] = super().step()
        ended = before < self.last_step <= self.env_steps
        due = ended or before // plan.evaluate_every < self.env_steps // plan.evaluate_every
        if plan.evaluation_episodes and not self.config.evaluation_interval:
            began = time.perf_counter()
            if self.data_updates > updates_before:
                scores = self.evaluating.after_data_updates(updates_before)
            else:
                scores = self.evaluating.after_iteration(due, final=ended)
            if scores:
                result[EVALUATION_RESULTS] = scores
            if due:
                result["system/evaluate_seconds"] = time.perf_counter() - began
        for name in list(result.get(EVALUATION_RESULTS, {})):
            if name != ENV_RUNNER_RESULTS:
                result[f"{EVALUATION_RESULTS}/{name}"] = result[EVALUATION_RESULTS].pop(name)
        result[ENV_RUNNER_RESULTS].update(self._latest)
        done = (self.config.steps is not None or not plan.steps) and self.is_done
        interrupted = self.stop_request.made() and not done
        ending = {"done": done or interrupted, "interrupted": interrupted}
        return result | self._report | self._simulators_work() | ending

    def _simulators_work(self) -> dict[str, int]:
        if self.plan.batched:
            return {}
        others = {"probe_steps": self.probe_steps, "evaluation_steps": self.evaluation_steps}
        counts = {"simulator_steps": self.env_steps + sum(others.values()), **others}
        if self.lost_episodes:
            counts["lost_episodes"] = self.lost_episodes
        return {f"system/{name}": count for name, count in counts.items()}

    @as_we_need_them()
    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Scores the greedy policy. RLlib's own evaluation needs episode objects."""
        return self.evaluating.now(self.plan.evaluation_episodes or 10)

    def cleanup(self) -> None:
        if hasattr(self, "evaluating"):
            self.evaluating.close()
        group = getattr(self, "learner_group", None)
        if group is not None and group.is_local:  # Ray Data would outlive Ray, and fail the exit
            self.on_learner(lambda learner: learner.league.close_data())
        super().cleanup()

    @as_we_need_them()
    def get_module(self, module_id: str | None = None) -> Any:
        """A team's RLModule, the first's by default, with the learner's current weights."""
        self.env_runner.load(self.on_learner(lambda learner: learner.acting_weights()))
        return self.env_runner.module.get(module_id or next(iter(self.plan.teams)))

    @as_we_need_them()
    def save_policy(self, folder: str | os.PathLike[str]) -> None:
        """Writes the current policy into a new or empty folder, for `load_policy`."""
        folder = Path(folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists, and is never overwritten.")
        for kind in {type(each) for each in self.env_runner.module.values()}:
            if any(getattr(kind, name) is not getattr(TeamModule, name) for name in _ACTING):
                text = f"load_policy has no RLlib, and so acts without {kind.__name__}'s changes."
                warnings.warn(text, stacklevel=2)
        plan = self.plan
        store.write_description(folder, plan.spec, plan.describe_teams(), plan.env.wrappers)
        store.write_weights(folder, ["last"], self.on_learner(JointLearner.weights), self.env_steps)

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        """RLlib's files, the checkpoint that `marl train` would write, and the policy."""
        if path is not None and filesystem is None and not is_uri(path):
            path = Path(path).absolute()
        saved: str = super().save_to_path(path, filesystem=filesystem, **kwargs)
        stored_on = filesystem or fs.FileSystem.from_uri(str(path or saved))[0]
        replace_plans(stored_on, saved, dict(self.get_checkpointable_components()))
        if kwargs.get("state") is None:
            with TemporaryDirectory() as folder:
                checkpoint = capture(self, replay=True)
                checkpoint.facts["conditions"] = conditions(self.plan)
                checkpoint.write(Path(folder, _TRAINING))
                self.save_policy(Path(folder, _POLICY))
                fs.copy_files(folder, str(path or saved), destination_filesystem=filesystem)
        return saved

    @as_we_need_them()
    def restore_from_path(self, path: Any, *, filesystem: Any = None, **kwargs: Any) -> None:
        if filesystem is None:
            filesystem, path = fs.FileSystem.from_uri(
                path if is_uri(path) else Path(path).absolute()
            )
        self._take_choices_of(filesystem, f"{path}/{_POLICY}/{DESCRIPTION}")
        super().restore_from_path(path, filesystem=filesystem, **kwargs)
        # An optimiser's state brings its rate along, which under PBT is another trial's.
        self.learners.each(partial(JointLearner.follow_schedules, env_steps=self.env_steps))
        ours = filesystem.get_file_info(f"{path}/{_TRAINING}")
        if ours.type == fs.FileType.Directory and not kwargs.get("component"):
            with TemporaryDirectory() as folder:
                fs.copy_files(ours.path, folder, source_filesystem=filesystem)
                try:
                    restore(self, without_stale(Checkpoint.read(Path(folder)), self.plan))
                except Damaged as fault:
                    raise InputError(f"{ours.path} is damaged: {fault}.") from None

    def _take_choices_of(self, filesystem: fs.FileSystem, description: str) -> None:
        """Saved weights mean nothing in the networks that other defaults would give."""
        if self._was_planned or filesystem.get_file_info(description).type != fs.FileType.File:
            return
        with filesystem.open_input_stream(description) as stream:
            plan = self.config.plan_to_restore(self.plan, json.loads(stream.read()))
        if any(plan.teams[it].settings != self.plan.teams[it].settings for it in plan.learning):
            config = self.config.copy(copy_frozen=False)
            config.prepared_plan = plan
            self.cleanup()
            self.forget_workers()
            self.setup(config)
            self._was_planned = False

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        own = {"progress": (self.env_steps, self.episodes), DATA_UPDATES: self.data_updates}
        return {**super().get_state(*args, **kwargs), **own}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.env_steps, self.episodes = state.get("progress", (self.env_steps, self.episodes))
        self.data_updates = state.get(DATA_UPDATES, self.data_updates)
