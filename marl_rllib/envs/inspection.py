"""What an environment has noticed about itself during a probe."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Inspection:
    numbers: tuple[str, ...] = ()  # the keys of those in its infos
    state_fault: str = ""  # what state() raised, if it did
    state_repeats: bool = False  # state() has always been the joined observations
    converted: bool = False  # PettingZoo made it parallel, and its turns could be taken directly
    step_seconds: float = 0.0  # the median, for one copy
    step_cpu_seconds: float = 0.0
