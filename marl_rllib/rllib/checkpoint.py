"""A trial's whole state to and from a Checkpoint, also with other numbers of workers."""

from functools import partial
from typing import TYPE_CHECKING

from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.runs.checkpoints import Checkpoint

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
    return Checkpoint({**facts, "layout": _layout(algorithm), "rows": _rows(algorithm)}, files)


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
    same_rows = checkpoint.facts.get("rows") in (None, _rows(algorithm))
    if not episodes or not same_rows or checkpoint.facts["layout"] != _layout(algorithm):
        episodes = [None] * len(algorithm.samplers)
    calls = [
        partial(JointEnvRunner.load_episodes, saved=each, env_steps=steps) for each in episodes
    ]
    algorithm.samplers.start(calls)()


def _layout(algorithm: "MARLAlgorithm") -> dict[str, int]:
    """Episodes under way go on only if this is the same."""
    return {"runners": len(algorithm.samplers), "copies": algorithm.plan.copies}


def _rows(algorithm: "MARLAlgorithm") -> list[int]:
    """And this: an Algorithm in Python may be restored with other settings than it was saved."""
    plan = algorithm.plan
    return [plan.row_length, plan.burn_in]


def _load(saved: bytes, replays: list[bytes], steps: int, own: bool, learner: JointLearner) -> None:
    learner.league.load(saved, replays, steps, own)
