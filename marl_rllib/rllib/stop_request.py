"""Asking every trial of a job to end at its next clean point, wherever it runs."""

import time

import ray
from ray.experimental import internal_kv

SECONDS_BETWEEN_LOOKS = 0.5
_NAMESPACE = "marl_rllib"


class StopRequest:
    """Once it is `asked` for in the driver and published, each copy of it is `made`."""

    def __init__(self) -> None:
        self.asked = False  # all that a signal handler may touch
        self._looked = 0.0

    @staticmethod
    def _key() -> str:
        return f"stop-{ray.get_runtime_context().get_job_id()}"

    def publish(self) -> None:
        internal_kv._internal_kv_put(self._key(), "1", namespace=_NAMESPACE)

    def made(self) -> bool:
        if not self.asked and time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self.asked = internal_kv._internal_kv_exists(self._key(), namespace=_NAMESPACE)
            self._looked = time.monotonic()
        return self.asked
