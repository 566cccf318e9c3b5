"""Calls to a trial's runners and learners, in this process or in others.

RLlib's own calls skip a worker that is slow or dead, and hand errors back instead of raising them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, cast

import ray

Worker = TypeVar("Worker")
Result = TypeVar("Result")


class Workers(Generic[Worker]):
    def __init__(self, local: Worker, remote: Sequence[Any], replaced: bool) -> None:
        """`local` works if there are no `remote` actors. Ray restarts those that are `replaced`."""
        self._local, self._remote = local, list(remote)
        self._retries = -1 if replaced else 0

    def __len__(self) -> int:
        return len(self._remote) or 1

    @property
    def are_remote(self) -> bool:
        return bool(self._remote)

    def start(self, calls: Sequence[Callable[[Worker], Result]]) -> Callable[[], list[Result]]:
        """Starts a call on each of the first workers. The function returned waits for them all."""
        if not self._remote:
            results = [call(self._local) for call in calls]
            return lambda: results
        started = [
            actor.apply.options(max_task_retries=self._retries).remote(call)
            for actor, call in zip(self._remote, calls, strict=False)
        ]
        return partial(_results, started)

    def start_with_parts(
        self, index: int, call: Callable[[Worker], list[Any]], parts: int
    ) -> list[Any]:
        """On one remote worker. `call` gives a result and then `parts`, as the references do."""
        options = {"max_task_retries": self._retries, "num_returns": 1 + parts}
        return list(self._remote[index].apply.options(**options).remote(call))

    def each(self, call: Callable[[Worker], Result]) -> list[Result]:
        return self.start([call] * len(self))()

    def first(self, call: Callable[[Worker], Result]) -> Result:
        return self.one(0, call)

    def one(self, index: int, call: Callable[[Worker], Result]) -> Result:
        if not self._remote:
            return call(self._local)
        apply = self._remote[index].apply.options(max_task_retries=self._retries)
        return cast(Result, ray.get(apply.remote(call)))


def _results(started: list[Any]) -> list[Any]:
    waiting, results = started, {}
    while waiting:  # in the order that they end: a learner that fails blocks the others
        (ready,), waiting = ray.wait(waiting)
        results[ready] = ray.get(ready)
    return [results[each] for each in started]
