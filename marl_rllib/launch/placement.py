"""Joining a cluster, and checking that it can run a trial and see the run."""

import secrets
import socket
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from marl_rllib.errors import InputError
from marl_rllib.launch import autoscaler
from marl_rllib.launch.autoscaler import Bundle
from marl_rllib.planning.settings import Resources
from marl_rllib.storage import Place, RemotePath

SECONDS_TO_CONNECT = 5
SECONDS_TO_ASK_NODES = 120


def bundles(resources: Resources) -> list[Bundle]:
    """A trial's processes, in the order that RLlib expects: its own, runners, learners."""
    gpus = resources.gpus or 0
    own = {"CPU": 1, "GPU": 0 if resources.learners else gpus}
    learner = {"GPU": gpus} if gpus else {"CPU": 1.0}
    return [own, *[{"CPU": 1.0}] * resources.env_runners, *[learner] * resources.learners]


def join(address: str, runtime_env: dict[str, Any] | None) -> None:
    if "://" in address:
        raise InputError(
            f"--address {address}: give the head's HOST:PORT, or auto on one of the cluster's "
            "nodes. For its http:// address, use `marl submit`."
        )
    try:
        if address != "auto":  # Ray itself would try for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_CONNECT).close()
        ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level="CRITICAL")
    except (OSError, ValueError, OverflowError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: cannot join a Ray cluster there: {error}") from None


def live_nodes() -> list[Bundle]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def fits(wanted: Sequence[Bundle], nodes: Iterable[Bundle]) -> bool:
    free = [dict(node) for node in nodes]
    for bundle in sorted(wanted, key=lambda each: -each.get("GPU", 0)):
        for node in free:
            if all(node.get(kind, 0) >= amount for kind, amount in bundle.items()):
                node |= {kind: node.get(kind, 0) - amount for kind, amount in bundle.items()}
                break
        else:
            return False
    return True


def _total(parts: Iterable[Bundle]) -> str:
    sums: Counter[str] = Counter()
    for part in parts:
        sums.update(part)
    return " and ".join(
        f"{sums[kind]:g} {kind}{'' if sums[kind] == 1 else 's'}" for kind in ("CPU", "GPU")
    )


def require_room(resources: Resources, may_grow: bool = True) -> str | None:
    """Raises if a trial can never start. Returns what it has to wait for, if anything."""
    wanted, live = bundles(resources), live_nodes()
    if fits(wanted, live):
        return None
    needs = (
        f"a trial needs {_total(wanted)} (its own process, {resources.env_runners} env_runners and "
        f"{resources.learners} learners), and the cluster has {_total(live)}"
    )
    possible = autoscaler.listed_nodes(len(wanted)) if may_grow else []
    if fits(wanted, possible) or (may_grow and autoscaler.makes_room(wanted)):
        return f"Waiting for the autoscaler: {needs}."
    if len(possible) > len(live):
        needs += f", and can grow to no more than {_total(possible)}"
    raise InputError(f"resources: {needs}.")


def require_shared(run: Place) -> None:
    """Every node has to find a file that this process writes where the run will be."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    others = [each for each in nodes if each["NodeID"] != ray.get_runtime_context().get_node_id()]
    if isinstance(run, RemotePath) or not others:
        return
    folder = next(each for each in (run.resolve(), *run.resolve().parents) if each.exists())
    mark = folder / f".marl-{secrets.token_hex(8)}"
    look = ray.remote(num_cpus=0)(lambda path: Path(path).exists())
    places = (NodeAffinitySchedulingStrategy(each["NodeID"], soft=False) for each in others)
    try:
        mark.touch()
        asked = [look.options(scheduling_strategy=place).remote(str(mark)) for place in places]
        seen = ray.get(asked, timeout=SECONDS_TO_ASK_NODES)
    except PermissionError:
        raise InputError(f"Cannot make the run folder {run}: permission denied.") from None
    finally:
        with suppress(OSError):
            mark.unlink()
    if not all(seen):
        host = others[seen.index(False)]["NodeManagerHostname"]
        raise InputError(
            f"{seen.count(False)} of the cluster's {len(nodes)} nodes, such as {host}, cannot see "
            f"{run}. Put the run in a folder that all nodes share, or at an s3:// or gs:// URI."
        )
