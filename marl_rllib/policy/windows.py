"""Each agent's latest observations, along stored rows."""

import torch
from torch import Tensor


def windows(x: Tensor, counted: Tensor, episode: Tensor, blank: Tensor) -> Tensor:
    """Each of the last T frames of x [B, past + T, N, O], after the agent's `past` latest ones.

    Those are taken from the `counted` [B, T, N], and are `blank` before the frame's `episode`.
    """
    past = x.shape[1] - counted.shape[1]
    turns = torch.nn.functional.pad(counted, (0, 0, past, 0), value=True).long()
    episode = torch.nn.functional.pad(episode, (past, 0)).unsqueeze(-1).expand_as(turns)
    frame_of_turn = (1 - turns).argsort(dim=1, stable=True)
    earlier = (turns.cumsum(1) - turns)[:, past:]
    seen = []
    for back in range(past, 0, -1):
        frame = frame_of_turn.gather(1, earlier - back)
        within = (episode.gather(1, frame) == episode[:, past:]).unsqueeze(-1)
        frame = frame.unsqueeze(-1).expand(-1, -1, -1, x.shape[-1])
        seen.append(torch.where(within, x.gather(1, frame), blank))
    return torch.cat([*seen, x[:, past:]], -1)
