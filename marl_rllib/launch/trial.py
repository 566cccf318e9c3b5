"""One trial from start to end: restoring, training, recording and saving."""

import secrets
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ray.exceptions import RayTaskError

from marl_rllib.devices import device_name
from marl_rllib.errors import InputError, nearest
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.stage_settings import Stage
from marl_rllib.experiment.stages import at_stage
from marl_rllib.experiment.starting import initial_weights
from marl_rllib.files import full_disk, write_atomically
from marl_rllib.launch import sweeps
from marl_rllib.launch.configs import build_config
from marl_rllib.launch.job import OBJECTIVE, Job
from marl_rllib.launch.recorder import Recorder
from marl_rllib.launch.searchers import CUT, OVER, in_result
from marl_rllib.planning.common_reward import RivalsError, with_own_rewards
from marl_rllib.planning.evaluations import FEWEST_EPISODES
from marl_rllib.planning.plan import Plan
from marl_rllib.rllib import relay
from marl_rllib.rllib.algorithm import MARLAlgorithm
from marl_rllib.rllib.checkpoint import Carried, capture, restore, start_from
from marl_rllib.runs.checkpoints import Checkpoint, Checkpoints
from marl_rllib.runs.collapse import fall_from_best
from marl_rllib.runs.cut_scores import SCORE, Score
from marl_rllib.runs.layout import CONFIG, MANIFEST
from marl_rllib.runs.trial import DATA_UPDATES, Trial
from marl_rllib.tracking.progress import describe

SECONDS_TO_FINISH = 4.0  # after a request to stop, a collection has once or twice this
SECONDS_TO_HEAR = 2.0  # a signal may end a simulator before the request to stop arrives


class Training:
    def __init__(self, job: Job, name: str, params: sweeps.Params, storage: Any = None) -> None:
        """`storage` is Tune's, if it runs the trial."""
        if not (job.run / MANIFEST).exists():
            raise InputError(
                f"This node cannot see {job.run}. Use a shared folder, s3:// or gs://."
            )
        self._trial, self._tune = Trial.of(job.run, name), job.experiment.tune
        self._run, self._resolve = job.run, partial(resolve, known=job.known, cores=job.cores)
        self._params, self._checkpoints = params, Checkpoints(self._trial.path)
        self._experiment, plan = self._resolve(job.experiment_for(params, self._trial.seed))
        self._trial.path.mkdir(parents=True, exist_ok=True)
        if self._trial.setting:
            self._trial.set_params(params)
            write_atomically(self._trial.path / CONFIG, self._experiment.to_yaml())
        self._storage, self._last_step = storage, job.last_step or plan.steps
        self._every = self._experiment.checkpoint.every
        if self._tune.scheduler == "pbt":  # it ends a weak trial's process without a checkpoint
            self._every = self._every or self._tune.interval_of(self._experiment.length)
        self._pieces = (
            None if self._experiment.checkpoint.replay is False else self._checkpoints.pieces
        )
        self._stage = self._stage_began = 0
        self._rivals: list[str] = []  # teams whose common reward proved to mean nothing
        self.algorithm = self._build(self._experiment, plan)
        self._trial.set_device(self.algorithm.on_learner(lambda it: device_name(it.device)))
        self._recorder: Recorder | None = None
        self._objective: Score | None = None
        self._has_fallen = False
        self._notices: list[str] = []

    def _build(self, experiment: Experiment, plan: Plan) -> MARLAlgorithm:
        config = build_config(experiment)
        config.prepared_plan, config.relayed_as = plan, self._trial.name
        algorithm: MARLAlgorithm = config.algo_class(config=config, storage=self._storage)
        algorithm.last_step, algorithm.pause_every = (
            self._last_step,
            self._every or plan.evaluate_every,
        )
        algorithm.pause_at = (self._next_stage.step or 0) if self._next_stage else 0
        steered = self._tune.scheduler != "none" or self._tune.target is not None
        algorithm.evaluating.waits = steered or bool(self._experiment.stages)
        return algorithm

    @property
    def _next_stage(self) -> Stage | None:
        return next(iter(self._experiment.stages[self._stage :]), None)

    def _enter(self, stage: int) -> None:
        """Replaces the Algorithm with an untrained one for that stage."""
        self._stage, stop_request = stage, self.algorithm.stop_request
        self.algorithm.stop()  # first, since resolving opens the next stage's environment
        experiment, plan = self._resolve(at_stage(self._experiment, stage))
        rivals = {
            name: with_own_rewards(it)
            for name, it in plan.teams.items()
            if name in self._rivals and it.settings
        }
        plan = replace(plan, teams={**plan.teams, **rivals})
        self.algorithm = self._build(experiment, plan)
        self.algorithm.stop_request = stop_request

    def _advance(self) -> None:
        """To the next stage, with all that still holds there."""
        (self._recorder or self.begin()).flush()
        carried = Carried.of(self.algorithm, self._pieces)
        self._enter(self._stage + 1)
        self._stage_began, self._objective = carried.checkpoint.facts["env_steps"], None
        self._notices.append(f"Stage {self._stage} starts at step {self._stage_began:,}.")
        self._notices += carried.into(self.algorithm)
        self._record()

    def _give_own_rewards(self, found: RivalsError) -> None:
        """The team keeps its policy, and its other networks start afresh."""
        (self._recorder or self.begin()).flush()
        carried = Carried.of(self.algorithm, self._pieces).with_only_the_policy_of(found.team)
        self._rivals.append(found.team)
        self._enter(self._stage)
        carried.into(self.algorithm)
        self._notices.append(
            f"The agents of team {found.team!r} are rivals: {found.evidence}. "
            "Each now learns from its own reward."
        )
        self._record()
        self.save()

    def _record(self) -> Recorder:
        keep = self._experiment.checkpoint.keep
        self._recorder = Recorder(self._trial, self.algorithm, keep, self._stage_began)
        self._notices += self._recorder.notices
        return self._recorder

    def begin(self, offered: Checkpoint | None = None) -> Recorder:
        """Goes on from the trial's newest checkpoint, or else starts.

        Tune `offers` its last checkpoint at every start. It is taken once, and only if PBT brought
        it from another trial.
        """
        checkpoint, self._notices = self._checkpoints.newest()
        self._inherited = checkpoint.facts.get("inherited") if checkpoint else None
        if (
            offered
            and offered.facts["trial"] != self._trial.name
            and offered.facts["id"] != self._inherited
        ):
            self._inherited = offered.facts["inherited"] = offered.facts["id"]
            lender = Checkpoints(Trial.of(self._run, offered.facts["trial"]).path)
            checkpoint = replace(offered, pieces=lender.pieces)
            checkpoint = checkpoint.without(checkpoint.lost_pieces())
            self._checkpoints.add(checkpoint, self._experiment.checkpoint.retain)
            checkpoint = replace(checkpoint, pieces=self._checkpoints.pieces)
        elif checkpoint and (self._notices or not offered):
            steps, updates = checkpoint.facts["env_steps"], checkpoint.facts.get(DATA_UPDATES)
            where = (
                f"update {updates:,} on the data" if updates and not steps else f"step {steps:,}"
            )
            self._notices.append(f"It goes on from {where}.")
        facts = checkpoint.facts if checkpoint else {}
        self._stage_began, self._rivals = facts.get("stage_began", 0), facts.get("rivals", [])
        if facts.get("stage") or self._rivals:
            self._enter(facts.get("stage", 0))
        if checkpoint:
            restore(self.algorithm, checkpoint)
        elif weights := initial_weights(self._experiment, self.algorithm.plan):
            self._notices += start_from(self.algorithm, weights)
        self._seconds, self._objective = facts.get("seconds", 0.0), None
        if facts.get(OBJECTIVE) is not None:
            self._objective = Score(facts[OBJECTIVE], facts.get(CUT, False), facts.get(OVER, 0.0))
        if (
            facts.get("amid_iteration") and facts["env_steps"]
        ):  # if that was the last, its evaluation is still to come
            self.algorithm.last_step = max(self._last_step, facts["env_steps"] + 1)
        self._saved_at = time.monotonic()
        return self._record()

    def save(self, amid_iteration: bool = False) -> Checkpoint:
        recorder = self._recorder or self.begin()
        if amid_iteration:
            recorder.write_last()
        else:
            recorder.flush()
        try:
            checkpoint = capture(self.algorithm, self._pieces or False, not amid_iteration)
        except OSError as error:
            if full_disk(error):  # the other trials need the room, to save
                self._checkpoints.drop_unused_pieces()
            raise
        checkpoint.facts.update(
            {
                "trial": self._trial.name,
                "id": secrets.token_hex(8),
                "inherited": self._inherited,
                "seconds": self._seconds,
                **(in_result(self._objective) if self._objective else {}),
                "rivals": list(self._rivals),
                "amid_iteration": amid_iteration,
                **({"stage": self._stage, "stage_began": self._stage_began} if self._stage else {}),
            }
        )
        self._checkpoints.add(checkpoint, self._experiment.checkpoint.retain)
        self._saved_at = time.monotonic()
        return checkpoint

    def lend(self, folder: Path) -> None:
        """Saves, and gives PBT the checkpoint. Whoever takes it copies replay from this trial."""
        self._checkpoints.lend(checkpoint := self.save())
        checkpoint.write(folder, checkpoint.pieces)

    def _save_amid_iteration(self) -> bool:
        """All but the episodes under way. It cannot during an update, or after one has failed."""
        if not self.algorithm.learning.acquire(blocking=False):
            return False
        try:
            self.save(amid_iteration=True)
        finally:
            self.algorithm.learning.release()
        relay.post("saved", self._trial.name)
        return True

    @contextmanager
    def _saving_if_slow_to_stop(self) -> Iterator[None]:
        """A collection or an evaluation may outlast the time that a stopped job is given."""

        def watch() -> None:
            asked = False
            while not over.wait(SECONDS_TO_FINISH):
                if asked and self._save_amid_iteration():
                    return
                asked = self.algorithm.stop_request.made()

        over, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()

    def step(self) -> dict[str, Any]:
        """An iteration's flat metrics. `ending` is the state that the trial ends in, if it does."""
        recorder, ending = self._recorder or self.begin(), "done"
        algorithm = self.algorithm
        if not algorithm.is_done:
            ending = self._iterate(recorder)
        notices, self._notices = self._notices, []
        return {
            **(recorder.rows[-1] if recorder.rows else {}),
            **(in_result(self._objective) if self._objective else {}),
            "env_steps": algorithm.env_steps,
            "last_step": algorithm.last_step,
            "last_update": algorithm.plan.data_updates,
            "done": bool(ending),
            "ending": ending,
            "notices": " ".join(notices),
            "params": describe(self._params),
        }

    def _iterate(self, recorder: Recorder) -> str:
        algorithm, before = self.algorithm, self.algorithm.position
        try:
            with self._saving_if_slow_to_stop():
                result = algorithm.train()
        except Exception as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, RivalsError) and cause.team:
                self._give_own_rewards(cause)
                return ""
            # The signal that stops the run may have reached a simulator too.
            if algorithm.stop_request.comes_within(SECONDS_TO_HEAR) and self._save_amid_iteration():
                return "interrupted"
            raise
        result["time_total_s"] = self._seconds = self._seconds + result["time_this_iter_s"]
        recorder.add(result | ({"stage": self._stage} if self._experiment.stages else {}))
        ending = self._judge(recorder.rows[-1], result)
        self._tell_of_a_fall(recorder.rows, ending)
        due = self._every and before // self._every < self.algorithm.position // self._every
        late = time.monotonic() - self._saved_at >= 60 * self._experiment.checkpoint.minutes
        if self._is_over(recorder.rows[-1]):
            if ending:  # the next stage may be slow to start
                self.save()
            self._advance()
            due = True
        if ending or due or late:
            self.save()
        return ending

    def _tell_of_a_fall(self, rows: list[dict[str, float]], ending: str) -> None:
        """When it begins, and again if the run ends in it."""
        plan = self.algorithm.plan
        if SCORE in rows[-1] and plan.steps and plan.has_fixed_opponents:
            fall = fall_from_best(rows, plan.evaluation_episodes or FEWEST_EPISODES)
            if fall and (ending or not self._has_fallen):
                self._notices.append(fall)
            self._has_fallen = bool(fall)

    def _is_over(self, row: dict[str, float]) -> bool:
        """Whether the stage is. A run that has ended stays in its last, bar being extended."""
        if not (stage := self._next_stage) or row["env_steps"] >= self._last_step:
            return False
        if stage.score is not None and SCORE in row and stage.metric not in row:
            close = nearest(stage.metric, row)
            hint = f" Did you mean {close!r}?" if close else ""
            warnings.warn(f"stages: there is no {stage.metric} yet.{hint}", stacklevel=1)
        return stage.is_due(row)

    def _judge(self, row: dict[str, float], result: dict[str, Any]) -> str:
        tune = self._tune
        if tune.metric in row:
            self._objective = Score.of(row, tune.metric)
        score, target = self._objective, tune.target
        met = (
            score
            and target is not None
            and not score.over
            and tune.better(score.value) >= tune.better(target)
        )
        if met and not self._next_stage:
            return "done"
        if result["interrupted"]:
            return "interrupted"
        return "done" if result["done"] else ""
