"""One of two learners: python -m tests.support.replica RANK FOLDER. Also what one alone does."""

import sys

import pytest
import torch

from marl_rllib.data import replicas
from tests.support.making import VARIANTS, fix_noise, rig


def one_update(algorithm, continuous, rows):
    """The gradients and the state after two updates on `rows` of a fixed batch."""
    made, gradients = rig(algorithm, kwargs={"continuous": continuous}, memory="gru"), []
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


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", rank=rank, world_size=2
    )
    replicas.join()
    rows = slice(2, None) if rank else slice(2)
    torch.save({case: one_update(*case, rows) for case in VARIANTS}, f"{folder}/{rank}.pt")
