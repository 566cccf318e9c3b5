"""Whether an autoscaler will add the nodes that a trial needs."""

import time
from contextlib import suppress
from pathlib import Path

import ray
import yaml

from marl_rllib.rllib import ray_internals

Bundle = dict[str, float]
SECONDS_TO_ANSWER = 30


def listed_nodes(most: int) -> list[Bundle]:
    """Those that `ray up` left a list of on the head, up to `most` of each kind."""
    nodes = []
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        launched = yaml.safe_load(Path("~/ray_bootstrap_config.yaml").expanduser().read_text())
        for name, kind in launched["available_node_types"].items():
            count = kind.get("max_workers", launched.get("max_workers", most))
            count += name == launched["head_node_type"]
            nodes += [kind.get("resources", {})] * min(count, most)
    return nodes


def makes_room(bundles: list[Bundle]) -> bool:
    """Asks for them, since KubeRay's autoscaler tells nobody what it could start."""
    if not ray_internals.has_reporting_autoscaler():
        return False
    group = ray.util.placement_group([{k: n for k, n in it.items() if n} for it in bundles])
    deadline = time.monotonic() + SECONDS_TO_ANSWER
    try:
        began = None
        while time.monotonic() < deadline:
            if group.wait(1):
                return True
            report = ray_internals.autoscaler_report(group.id.hex())
            if report.refused:
                return False
            began = report.round if began is None else began
            if report.starting and report.round > began + 1:  # it has seen the request by then
                return True
        return False
    finally:
        ray.util.remove_placement_group(group)
