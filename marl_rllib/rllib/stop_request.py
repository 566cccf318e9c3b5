"""Asking every trial of a job to end at its next clean point, wherever it runs."""

import time

from marl_rllib.rllib import ray_internals

SECONDS_BETWEEN_LOOKS = 0.5


class StopRequest:
    """Once it is `asked` for in the driver and published, each copy of it is `made`."""

    def __init__(self) -> None:
        self.asked = False  # all that a signal handler may touch
        self._looked = 0.0

    def publish(self) -> None:
        ray_internals.put("stop", "asked")

    def made(self) -> bool:
        if not self.asked and time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self.asked = bool(ray_internals.get("stop"))
            self._looked = time.monotonic()
        return self.asked

    def comes_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.made() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.asked
