"""A group is some copies that step together, in this process or in another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.python.frames import Options
from marl_rllib.seeds import derive


class Group(ABC):
    """Calls the methods of its Copies. Each start() is followed by one finish()."""

    is_process = False

    def __init__(self, indices: range) -> None:
        self.indices = indices  # among all the environment's copies
        self.reseeds = False  # whether every reset gets a seed, and not only each copy's first
        self.steps_taken = 0
        self._seed = 0
        self._seeds: list[int | None] = [None] * len(indices)

    @abstractmethod
    def start(self, method: str, *arguments: Any) -> None: ...

    @abstractmethod
    def finish(self) -> Any:
        """The method's result."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def envs(self) -> list[Any]:
        """The user's own objects, where this process has them."""
        return [None] * len(self.indices)

    def call(self, method: str, *arguments: Any) -> Any:
        self.start(method, *arguments)
        return self.finish()

    def configure(self, options: Options) -> None:
        self.call("configure", options)

    def seed(self, seed: int, first: int = 0) -> None:
        """Its copies get the streams of the copies from `first` on."""
        self._seed, copies = derive(seed, "group", first), range(first, first + len(self.indices))
        # 31 bits, because some environments hand the seed to C or to numpy's legacy generator.
        self._seeds = [derive(seed, "copy", copy) % 2**31 for copy in copies]

    def start_reset(self, copies: Sequence[int]) -> None:
        self.start("reset", self._next_seeds(copies))

    def _next_seeds(self, copies: Sequence[int]) -> dict[int, int | None]:
        seeds = {copy: self._seeds[copy] for copy in copies}
        for copy, seed in seeds.items():
            again = self.reseeds and seed is not None
            self._seeds[copy] = derive(seed or 0, "next") % 2**31 if again else None
        return seeds

    def start_step(self, copies: Sequence[int], actions: Any) -> None:
        self.steps_taken += len(copies)
        self.start("step", copies, actions)


class LocalGroup(Group):
    def __init__(self, copies: Copies) -> None:
        super().__init__(range(len(copies.simulators)))
        self.copies = copies

    def start(self, method: str, *arguments: Any) -> None:
        self._result = getattr(self.copies, method)(*arguments)

    def finish(self) -> Any:
        return self._result

    @property
    def envs(self) -> list[Any]:
        return [simulator.env for simulator in self.copies.simulators]

    def close(self) -> None:
        self.copies.close()
