"""A dataset that is larger than its memory, read ahead by Ray Data in another process."""

import logging
from collections.abc import Iterator, Sequence

from marl_rllib.datasets.dataset import Dataset
from marl_rllib.datasets.tape import Tape

IN_FLIGHT = 0.25  # of the memory for rows, which the pieces that wait may take on top


def read_with_ray_data(dataset: Dataset, pieces: Sequence[int], room: float) -> Iterator[Tape]:
    """Its tasks ask for no CPU, since the trials may hold them all."""
    import pyarrow as pa
    import ray.data

    def read(batch: pa.Table) -> pa.Table:
        return pa.table({"tape": [dataset.tape(batch["piece"][0].as_py()).packed()]})

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    ray.data.DataContext.get_current().enable_progress_bars = False
    listed = ray.data.from_items([{"piece": it} for it in pieces], override_num_blocks=len(pieces))
    options = listed.context.execution_options
    options.preserve_order = True
    options.resource_limits = options.resource_limits.copy(object_store_memory=IN_FLIGHT * room)
    tapes = listed.map_batches(
        read,
        batch_size=1,
        batch_format="pyarrow",
        num_cpus=0,
        compute=ray.data.TaskPoolStrategy(size=1),
    )
    # iter_batches() would fetch in threads that nothing joins, and that fail the exit if Ray stops.
    for bundle in tapes.iter_internal_ref_bundles():
        for block in ray.get(bundle.block_refs):
            yield from (Tape.unpacked(each.as_py()) for each in block["tape"])
