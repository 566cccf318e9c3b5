"""A trial's whole state to and from a Checkpoint, also with other numbers of workers."""

import json
import warnings
import zlib
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from marl_rllib.policy.store import Weights
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.runs.checkpoints import Checkpoint
from marl_rllib.training.plan import Plan

if TYPE_CHECKING:
    from marl_rllib.rllib.algorithm import MARLAlgorithm

LARGEST_UNASKED_REPLAY = 256 * 2**20


def capture(algorithm: "MARLAlgorithm", replay: bool | None) -> Checkpoint:
    """With None for `replay`, it is included while it is small."""
    learners = algorithm.learners
    parts: dict[str, list[bytes | None]] = {
        "runner": algorithm.samplers.each(JointEnvRunner.save_episodes)
    }
    parts["learner"] = [*learners.each(lambda learner: learner.league.save())]
    size = sum(learners.each(lambda learner: learner.league.replay_bytes()))
    if size and (replay or (replay is None and size <= LARGEST_UNASKED_REPLAY)):
        parts["replay"] = [*learners.each(lambda learner: learner.league.save_replay())]
    files = {
        f"{kind}-{index}": content
        for kind, contents in parts.items()
        for index, content in enumerate(contents)
        if content and all(contents)
    }
    facts = {"env_steps": algorithm.env_steps, "episodes": algorithm.episodes}
    return Checkpoint({**facts, "layout": _layout(algorithm)}, files)


def restore(algorithm: "MARLAlgorithm", checkpoint: Checkpoint) -> None:
    steps = algorithm.env_steps = checkpoint.facts["env_steps"]
    algorithm.episodes, algorithm.sampling = checkpoint.facts["episodes"], None
    saved, replays = checkpoint.numbered("learner"), checkpoint.numbered("replay")
    loads = [partial(_load, saved[0], replays, steps, False)] * len(algorithm.learners)
    if len(saved) == len(loads):
        loads = [
            partial(_load, each, replays[n : n + 1], steps, True) for n, each in enumerate(saved)
        ]
    algorithm.learners.start(loads)()
    episodes: list[bytes | None] = [*checkpoint.numbered("runner")]
    if not episodes or checkpoint.facts["layout"] != _layout(algorithm):
        episodes = [None] * len(algorithm.samplers)
    calls = [
        partial(JointEnvRunner.load_episodes, saved=each, env_steps=steps) for each in episodes
    ]
    algorithm.samplers.start(calls)()


def _layout(algorithm: "MARLAlgorithm") -> dict[str, int]:
    """Episodes under way go on only if this is the same."""
    return {"runners": len(algorithm.samplers), "copies": algorithm.plan.copies}


def conditions(plan: Plan) -> dict[str, int]:
    """Checksums of what the `runner` and the `replay` files hold only for."""

    def checksum(*facts: Any) -> int:
        return zlib.crc32(
            json.dumps(facts, skipkeys=True, default=lambda it: type(it).__name__).encode()
        )

    env = plan.env.name, sorted(plan.env.kwargs.items()), len(plan.env.wrappers)
    settings = (vars(plan.teams[name].settings) for name in plan.learning)
    sizes = [(each.get("replay_steps"), each.get("replay_gib")) for each in settings]
    return {"runner": checksum(env, plan.row_length, plan.burn_in), "replay": checksum(env, sizes)}


def without_stale(checkpoint: Checkpoint, plan: Plan) -> Checkpoint:
    """An Algorithm in Python may be restored with other settings than it was saved with."""
    saved = checkpoint.facts["conditions"]
    stale = tuple(kind for kind, now in conditions(plan).items() if saved[kind] != now)
    if "replay" in stale and checkpoint.numbered("replay"):
        warnings.warn("Replay starts afresh: its size or the environment differs.", stacklevel=1)
    files = {name: each for name, each in checkpoint.files.items() if not name.startswith(stale)}
    return Checkpoint(checkpoint.facts, files)


def start_from(algorithm: "MARLAlgorithm", weights: Weights) -> list[str]:
    """Says which networks did not fit."""
    return algorithm.learners.each(lambda learner: learner.league.start_from(weights))[0]


class Carried(NamedTuple):
    """What an Algorithm leaves to the next stage's."""

    plan: Plan
    checkpoint: Checkpoint
    weights: Weights

    @classmethod
    def of(cls, algorithm: "MARLAlgorithm") -> "Carried":
        checkpoint, plan = capture(algorithm, replay=True), algorithm.plan
        checkpoint.facts["conditions"] = conditions(plan)
        weights = algorithm.on_learner(JointLearner.weights)
        return cls(plan, checkpoint, {name: weights[name] for name in plan.learning})

    def into(self, algorithm: "MARLAlgorithm") -> list[str]:
        """All of it if the environment and the networks are the same, and else the weights."""
        notices = start_from(algorithm, self.weights)
        weights = algorithm.on_learner(JointLearner.weights)
        alike = all(weights[name].keys() == it.keys() for name, it in self.weights.items())
        if algorithm.plan.env == self.plan.env and alike and not notices:
            restore(algorithm, without_stale(self.checkpoint, algorithm.plan))
        else:
            fresh = capture(algorithm, replay=False)
            fresh.facts.update(
                {key: self.checkpoint.facts[key] for key in ("env_steps", "episodes")}
            )
            restore(algorithm, fresh)
        return notices


def _load(saved: bytes, replays: list[bytes], steps: int, own: bool, learner: JointLearner) -> None:
    learner.league.load(saved, replays, steps, own)
