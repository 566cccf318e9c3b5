"""The private names of Ray's core that are used. None has a public equivalent, and each a test."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private import ray_constants, state
from ray.experimental import internal_kv


@contextmanager
def on_loopback() -> Iterator[None]:
    """For `ray.init`. This process read the variable that does so when it imported Ray."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def _namespace() -> str:
    return f"marl_rllib-{ray.get_runtime_context().get_job_id()}"


def put(key: str, text: str) -> None:
    """For this job, in the cluster's key-value store, which unlike an actor takes no process."""
    internal_kv._internal_kv_put(key, text.encode(errors="replace"), namespace=_namespace())


def get(key: str | bytes) -> str | None:
    found = internal_kv._internal_kv_get(key, namespace=_namespace())
    return None if found is None else str(found.decode())


def take(folder: str) -> list[str]:
    """Removes the texts whose keys begin with `folder/`."""
    keys = internal_kv._internal_kv_list(f"{folder}/", namespace=_namespace())
    texts = [get(key) or "" for key in keys]
    for key in keys:
        internal_kv._internal_kv_del(key, namespace=_namespace())
    return texts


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
