"""The private names of Ray's core that are used. None has a public equivalent, and each a test."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray._private import ray_constants, state
from ray.experimental import internal_kv

_NAMESPACE = "marl_rllib"


@contextmanager
def on_loopback() -> Iterator[None]:
    """For `ray.init`. This process read the variable that does so when it imported Ray."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def set_flag(name: str) -> None:
    """In the cluster's key-value store, which unlike an actor takes no process."""
    internal_kv._internal_kv_put(name, "1", namespace=_NAMESPACE)


def is_flag_set(name: str) -> bool:
    return bool(internal_kv._internal_kv_exists(name, namespace=_NAMESPACE))


def node_groups() -> list[tuple[dict[str, float], int]]:
    """The resources and the greatest count of each kind of node, if an autoscaler has said."""
    config = state.state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return [(dict(each.resources), each.max_count) for each in groups]


def job_client(url: str, timeout: tuple[float, float]) -> Any:
    """With seconds to connect and to answer. Ray's own would wait for ever."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, **{"timeout": timeout, **options})

    return Client(url)
