"""Asking every trial of a job to end at its next clean point, wherever it runs."""

import time

import ray

from marl_rllib.rllib import ray_internals

SECONDS_BETWEEN_LOOKS = 0.5


class StopRequest:
    """Once it is `asked` for in the driver and published, each copy of it is `made`."""

    def __init__(self) -> None:
        self.asked = False  # all that a signal handler may touch
        self._looked = 0.0

    @staticmethod
    def _key() -> str:
        return f"stop-{ray.get_runtime_context().get_job_id()}"

    def publish(self) -> None:
        ray_internals.set_flag(self._key())

    def made(self) -> bool:
        if not self.asked and time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self.asked = ray_internals.is_flag_set(self._key())
            self._looked = time.monotonic()
        return self.asked
