"""One of two learners: python -m tests.support.replica RANK FOLDER. Also what one alone does."""

import sys
import warnings

import pytest
import torch

from marl_rllib.data import replicas
from tests.support.envs import Cue
from tests.support.making import VARIANTS, fix_noise, rig

COMPILED = [("mappo", False), ("qmix", False)]


def one_update(algorithm, continuous, rows):
    """The gradients and the state after two updates on `rows` of a fixed batch."""
    # Rounding may put a unit on either side of a ReLU's kink, which changes its whole gradient.
    smooth = {"memory": "gru", "activation": "silu"}
    made, gradients = rig(algorithm, kwargs={"continuous": continuous}, **smooth), []
    updater, batch = made.updater(), made.batch()
    updater.buffer.batches = lambda fresh, span: [fresh] * 2
    updater.buffer.minibatches = lambda batch: [batch]
    parameters = {phase.name: phase.parameters for phase in updater.phases}
    updater.after_update.append(lambda u: gradients.append([p.grad for p in parameters[u.phase]]))
    share = batch.take(torch.arange(batch.rows)[rows])
    with pytest.MonkeyPatch.context() as patch:
        fix_noise(patch)
        updater.learn(share, range(45))
    state = made.method.state_dict()
    return int(share.valid.sum()), {
        "gradients": gradients,
        "state": state,
        "metrics": updater.metrics(),
    }


def trained(algorithm, continuous, compiled):
    """The state after a few batches, of other numbers of rows on each learner."""
    trial = {"resources": {"envs": 4 + replicas.rank, "compile": compiled}}
    settings = {"batch_steps": 8, "minibatches": 2} if algorithm == "mappo" else {"batch_steps": 8}
    settings |= {"steps_per_update": 8, "warmup_steps": 0} if algorithm == "qmix" else {}
    made = rig(algorithm, Cue, {"continuous": continuous}, trial, **settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*runs uncompiled")
        for start in range(0, 72, 24):
            made.learn(made.collector.collect().batches, range(start, start + 24))
    assert made.updater().updates > 3
    return made.method.state_dict()


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", rank=rank, world_size=2
    )
    replicas.join()
    rows = slice(2, None) if rank else slice(2)
    found = {case: one_update(*case, rows) for case in VARIANTS}
    for case in COMPILED:  # the first time, only one of the learners compiles
        found[*case, "compiled"] = [trained(*case, each) for each in (not rank, True, False)]
    torch.save(found, f"{folder}/{rank}.pt")
