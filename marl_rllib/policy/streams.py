"""Random draws in which no copy's numbers depend on which other copies draw with it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

Streams = Sequence[tuple[slice, np.random.Generator]]  # some copies' rows, and their own stream


class CopyStreams(torch.Generator):
    """The heads ask it for tensors [E, ...]. Rows that have no stream are zeros."""

    _streams: Streams = ()

    def draw_from(self, streams: Streams, seeds_itself: bool) -> None:
        """If it `seeds_itself` from the first stream, torch's own functions may use it too."""
        self._streams = streams
        if seeds_itself:
            self.manual_seed(int(streams[0][1].integers(2**62)))

    def draw(self, shape: Sequence[int], normal: bool) -> Tensor:
        values = np.zeros(tuple(shape), np.float32)
        for rows, stream in self._streams:
            fill = stream.standard_normal if normal else stream.random
            fill(dtype=np.float32, out=values[rows])
        return torch.from_numpy(values)
