"""The GPUs that a cluster has now, and how trials share them under `gpus: auto`."""

import math
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from marl_rllib.devices import Gpu, try_gpu

SECONDS_TO_TRY = 60
CONTEXT_BYTES = 3 * 2**28  # what CUDA and its libraries take in each process
MARGIN = 2  # over a trial's estimated memory, for what torch's allocator holds on to
_SLIVER = 1e-4  # the least of a GPU that Ray hands out


@dataclass(frozen=True)
class Node:
    gpu: Gpu  # one of them stands for all
    gpus: int
    cpus: int


@dataclass(frozen=True)
class Sharing:
    """What `gpus: auto` comes to."""

    gpus: int = 0  # in the cluster
    per_gpu: int = 1  # trials
    at_once: int | None = None  # with more trials than this, an autoscaler would add GPU nodes

    def share(self, learners: int) -> float:
        """Each learner's. Several cannot share a GPU, which NCCL refuses."""
        if self.gpus < max(learners, 1):
            return 0
        return 1 if learners > 1 else math.floor(1e4 / self.per_gpu) / 1e4


def gpu_nodes() -> list[Node]:
    """Tries a kernel on each node that is up, in a process that then ends."""
    live = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    task = ray.remote(num_cpus=0, num_gpus=_SLIVER, max_calls=1, max_retries=0)(try_gpu)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in live)
    asked = [task.options(scheduling_strategy=place).remote() for place in places]
    if asked:
        ray.wait(asked, num_returns=len(asked), timeout=SECONDS_TO_TRY)
    counts = ([int(node["Resources"].get(it, 0)) for it in ("GPU", "CPU")] for node in live)
    return [Node(_answer(each), *count) for each, count in zip(asked, counts, strict=True)]


def _answer(asked: "ray.ObjectRef[Gpu]") -> Gpu:
    try:
        answer: Gpu = ray.get(asked, timeout=0)
        return answer
    except ray.exceptions.GetTimeoutError:  # others hold it all, so a trial will want it whole
        ray.cancel(asked)
        return Gpu()
    except ray.exceptions.RayError as error:
        return Gpu(fault=f"a process that tried the GPU ended with {type(error).__name__}.")


def sharing(nodes: list[Node], trials: int, learners: int, trial_bytes: float) -> Sharing:
    """As many of `trials` at once as memory and CPUs allow, spread evenly over the GPUs."""
    gpus = sum(node.gpus for node in nodes)
    if gpus < max(learners, 1) or any(node.gpu.fault for node in nodes):
        return Sharing()
    if learners > 1:
        return Sharing(gpus, 1, gpus // learners)
    room = min(node.gpu.free_bytes for node in nodes) // (CONTEXT_BYTES + MARGIN * trial_bytes)
    cpus = max(math.ceil(node.cpus / node.gpus) for node in nodes)
    per_gpu = max(min(math.ceil(trials / gpus), int(room), cpus), 1)
    at_once = sum(min(per_gpu * node.gpus, max(node.cpus, 1)) for node in nodes)
    return Sharing(gpus, per_gpu, at_once)
