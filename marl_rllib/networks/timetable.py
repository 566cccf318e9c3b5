"""The order in which a recurrent layer works through the entries [B, T, N] of packed rows.

Entries that need none of each other's results form a level, which takes one matrix product.
Memories are kept in a table: a blank one, then the B · N that rows start with, then one for each
entry in the order of the work.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Timetable(NamedTuple):
    order: Tensor  # [B · T · N] the entries, level by level; any that are left out come last
    place: Tensor  # [B · T · N] where in the table each entry's result is; 0 if it is left out
    source: Tensor  # [B · T · N] where the memory is that each entry of `order` reads
    sizes: Tensor  # [T] of the levels, on the CPU


def schedule(advance: Tensor, played: Tensor, wanted: Tensor, packed: bool) -> Timetable:
    """Memory moves where `advance` [B, T, N] holds, and is blank where not `played` [B, T-1].

    If `packed`, only the entries that advance or are `wanted` are worked out, and all episodes
    start in the first level. Else a level is one time, agent by agent, and no value is read.
    """
    (rows, frames, agents), device = advance.shape, advance.device
    lanes, count = rows * agents, advance.numel()
    entry = torch.arange(count, device=device).view_as(advance)
    time = torch.arange(frames, device=device)
    began = (time * pad(~played, (1, 0))).cummax(1).values[..., None].expand_as(entry)
    latest = pad(torch.where(advance, entry, -1)[:, :-1], (0, 0, 1, 0), value=-1).cummax(1).values
    if packed:
        moves = advance.cumsum(1) - advance.long()
        level = torch.where(advance | wanted, moves - moves.gather(1, began), frames).flatten()
        order, sizes = level.argsort(stable=True), level.bincount(minlength=frames)[:frames]
    else:
        order, sizes = entry.permute(1, 2, 0).flatten(), torch.full([frames], lanes)
    place = torch.empty_like(order).scatter_(0, order, entry.flatten() + 1 + lanes)
    first = torch.arange(1, 1 + lanes, device=device).view(rows, 1, agents) * (began == 0)
    source = torch.where(latest >= entry.gather(1, began), place.take(latest), first)
    if packed:
        place = place * (level < frames)
    return Timetable(order, place, source.take(order), sizes)
