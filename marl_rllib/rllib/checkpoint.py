"""A trial's whole state to and from a Checkpoint, also with other numbers of workers."""

import json
import warnings
import zlib
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from marl_rllib.migrations.checkpoints import upgraded
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.store import Weights
from marl_rllib.rllib import replay_pieces
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.rllib.trainer import Trainer
from marl_rllib.runs.checkpoints import Checkpoint
from marl_rllib.runs.pieces import PieceFolder, PiecesInMemory


def capture(algorithm: Trainer, replay: bool | PieceFolder, episodes: bool = True) -> Checkpoint:
    """`replay` is copied into memory if it is True. A folder gets only the rows that it lacks.

    Without `episodes`, the runners are left alone, and so may be busy or broken.
    """
    learners = algorithm.learners
    episodes &= algorithm.plan.findings.resumes_exactly  # else there is nothing to wait for
    parts: dict[str, list[bytes | None]] = {
        "runner": algorithm.samplers.each(JointEnvRunner.save_episodes) if episodes else [],
        "learner": [*learners.each(lambda learner: learner.league.save())],
    }
    files = {
        f"{kind}-{index}": content
        for kind, contents in parts.items()
        for index, content in enumerate(contents)
        if content and all(contents)
    }
    pieces = replay if isinstance(replay, PieceFolder) else PiecesInMemory()
    shards = replay_pieces.save(learners, pieces) if replay else []
    if isinstance(replay, PieceFolder):
        replay_pieces.remember(learners, shards)
    facts = {
        "env_steps": algorithm.env_steps,
        "data_updates": algorithm.data_updates,
        "position": algorithm.position,
        "episodes": algorithm.episodes,
        "probe_steps": algorithm.probe_steps,
        "evaluation_steps": algorithm.evaluation_steps,
        "lost_episodes": algorithm.lost_episodes,
    }
    return Checkpoint({**facts, "layout": _layout(algorithm)}, files, shards, pieces)


def restore(algorithm: Trainer, checkpoint: Checkpoint) -> None:
    algorithm.forget_work_under_way()
    checkpoint = upgraded(checkpoint)
    facts = checkpoint.facts
    steps = algorithm.env_steps = facts["env_steps"]
    algorithm.data_updates = facts.get("data_updates", 0)
    algorithm.episodes, algorithm.lost_episodes = facts["episodes"], facts.get("lost_episodes", 0)
    algorithm.probe_steps = algorithm.plan.findings.steps_taken + facts.get("probe_steps", 0)
    algorithm.evaluation_steps = facts.get("evaluation_steps", 0)
    saved, learners = checkpoint.numbered("learner"), algorithm.learners
    if len(saved) == len(learners):
        learners.start([partial(_load, each, steps, True) for each in saved])()
    else:
        learners.each(partial(_load, saved[0], steps, False))
    replay_pieces.load(learners, checkpoint.replay, checkpoint.pieces)
    episodes: list[bytes | None] = [*checkpoint.numbered("runner")]
    if not episodes or checkpoint.facts["layout"] != _layout(algorithm):
        episodes = [None] * len(algorithm.samplers)
    calls = [
        partial(JointEnvRunner.load_episodes, saved=each, env_steps=steps) for each in episodes
    ]
    algorithm.samplers.start(calls)()


def _layout(algorithm: Trainer) -> dict[str, int]:
    """Episodes under way go on only if this is the same."""
    return {"runners": len(algorithm.samplers), "copies": algorithm.plan.copies}


def conditions(plan: Plan) -> dict[str, int]:
    """Checksums of what the `runner` and the `replay` files hold only for."""

    def checksum(*facts: Any) -> int:
        return zlib.crc32(
            json.dumps(facts, skipkeys=True, default=lambda it: type(it).__name__).encode()
        )

    env = [plan.env.name, sorted(plan.env.kwargs.items()), len(plan.env.wrappers)]
    env += [*plan.env.scenarios, *plan.summed_infos]
    settings = (vars(plan.teams[name].settings) for name in plan.learning)
    sizes = [(each.get("replay_steps"), each.get("replay_gib")) for each in settings]
    return {"runner": checksum(env, plan.row_length, plan.burn_in), "replay": checksum(env, sizes)}


def without_stale(checkpoint: Checkpoint, plan: Plan) -> Checkpoint:
    """An Algorithm in Python may be restored with other settings than it was saved with."""
    checkpoint = upgraded(checkpoint)
    saved = checkpoint.facts["conditions"]
    stale = tuple(kind for kind, now in conditions(plan).items() if saved[kind] != now)
    if "replay" in stale and any(checkpoint.replay):
        warnings.warn("Replay starts afresh: its size or the environment differs.", stacklevel=1)
    files = {name: each for name, each in checkpoint.files.items() if not name.startswith(stale)}
    return replace(checkpoint, files=files, replay=[] if "replay" in stale else checkpoint.replay)


def start_from(algorithm: Trainer, weights: Weights) -> list[str]:
    """Says which networks did not fit."""
    return algorithm.learners.each(lambda learner: learner.league.start_from(weights))[0]


class Carried(NamedTuple):
    """What an Algorithm leaves to the next stage's."""

    plan: Plan
    checkpoint: Checkpoint
    weights: Weights

    @classmethod
    def of(cls, algorithm: Trainer, pieces: PieceFolder | None) -> "Carried":
        """Replay waits among the `pieces`, or else in memory."""
        checkpoint, plan = capture(algorithm, replay=pieces or True), algorithm.plan
        checkpoint.facts["conditions"] = conditions(plan)
        weights = algorithm.on_learner(JointLearner.weights)
        return cls(plan, checkpoint, {name: weights[name] for name in plan.learning})

    def with_only_the_policy_of(self, team: str) -> "Carried":
        policy = {key: it for key, it in self.weights[team].items() if key.startswith("policy.")}
        return self._replace(weights={**self.weights, team: policy})

    def into(self, algorithm: Trainer) -> list[str]:
        """All of it if the environment and the networks are the same, and else the weights."""
        notices = start_from(algorithm, self.weights)
        weights = algorithm.on_learner(JointLearner.weights)
        alike = all(weights[name].keys() == it.keys() for name, it in self.weights.items())
        if algorithm.plan.env == self.plan.env and alike and not notices:
            restore(algorithm, without_stale(self.checkpoint, algorithm.plan))
        else:
            fresh = capture(algorithm, replay=False)
            fresh.facts.update(
                {key: self.checkpoint.facts[key] for key in fresh.facts if key != "layout"}
            )
            restore(algorithm, fresh)
        return notices


def _load(saved: bytes, steps: int, own: bool, learner: JointLearner) -> None:
    learner.league.load(saved, steps, own)
