"""The GPUs that a cluster has now, and how trials share them under `gpus: auto`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from marl_rllib.devices import Gpu, try_gpu
from marl_rllib.experiment.reader import with_changes
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.stages import at_stage
from marl_rllib.launch import sweeps
from marl_rllib.messages import warn
from marl_rllib.planning.footprint import estimate
from marl_rllib.planning.settings import Resources

SECONDS_TO_TRY = 20
MOST_CASES = 16  # of a sweep to estimate. With more, each trial takes a whole GPU
CONTEXT_BYTES = 3 * 2**28  # what CUDA and its libraries take in each process
MARGIN = 2  # times a trial's estimate, for what torch's allocator holds on to; graphs add one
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
    if asked and ray.wait(asked, num_returns=len(asked), timeout=SECONDS_TO_TRY)[1]:
        warn("A GPU is slow to answer, perhaps because others hold all of it.")
        ray.wait(asked, num_returns=len(asked), timeout=SECONDS_TO_TRY)
    counts = ([int(node["Resources"].get(it, 0)) for it in ("GPU", "CPU")] for node in live)
    return [Node(_answer(each), *count) for each, count in zip(asked, counts, strict=True)]


def _answer(asked: "ray.ObjectRef[Gpu]") -> Gpu:
    try:
        answer: Gpu = ray.get(asked, timeout=0)
        return answer
    except ray.exceptions.GetTimeoutError:  # the trial will try it
        ray.cancel(asked)
        return Gpu()
    except ray.exceptions.RayError as error:
        return Gpu(fault=f"a process that tried the GPU ended with {type(error).__name__}.")


def trial_bytes(experiment: Experiment) -> float:
    """The most that a trial should take of a GPU, at any stage and with any value of a sweep."""

    def is_a_rate(key: str) -> bool:
        values = experiment.tune.space[key].values or experiment.tune.space[key].bounds
        return all(isinstance(each, float) for each in values) and not key.endswith("_gib")

    sizing = [key for key in experiment.tune.space if not is_a_rate(key)]
    cases, most = list(islice(sweeps.cases(experiment, sizing), MOST_CASES + 1)), 0.0
    if len(cases) > MOST_CASES:
        return math.inf
    for params in cases:
        case = with_changes(sweeps.of_setting(experiment, params), {"resources.memory_gib": 1e9})
        resolved, plan = resolve(case)
        later = (resolve(at_stage(resolved, n + 1))[1] for n in range(len(resolved.stages)))
        size = max(sum(estimate(each).values()) for each in (plan, *later))
        most = max(most, size * (MARGIN + plan.speedups.cuda_graphs))
    return CONTEXT_BYTES + most


def sharing(nodes: list[Node], trials: int, asked: Resources, size: Callable[[], float]) -> Sharing:
    """As many of `trials` at once as memory and CPUs allow, spread evenly over the GPUs."""
    gpus = sum(node.gpus for node in nodes)
    if gpus < max(asked.learners, 1) or any(node.gpu.fault for node in nodes):
        return Sharing()
    if asked.learners > 1:
        return Sharing(gpus, 1, gpus // asked.learners)
    places = {node: max(node.cpus // (1 + asked.env_runners), 1) for node in nodes}
    per_gpu = min(math.ceil(trials / gpus), max(math.ceil(places[it] / it.gpus) for it in nodes))
    if per_gpu > 1:
        free = min(filter(None, (node.gpu.free_bytes for node in nodes)), default=0)
        per_gpu = max(min(per_gpu, int(free / size())), 1)
    return Sharing(gpus, per_gpu, sum(min(per_gpu * it.gpus, places[it]) for it in nodes))
