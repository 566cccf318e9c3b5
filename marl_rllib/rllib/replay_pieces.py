"""Replay between the learners and a checkpoint's pieces.

Pieces pass through the trial's process one at a time, so no process holds a second buffer.
"""

import math
from collections.abc import Iterator
from functools import partial

from marl_rllib.data.batch import Batch
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.workers import Workers
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.runs.pieces import Piece, Pieces, Shard, written
from marl_rllib.training.buffers import ReplayBuffer
from marl_rllib.trees import map_tensors

PIECE_BYTES = 16 << 20
SMALLEST_BYTES = 256 << 10  # a smaller last piece is written again, so that files stay few
Shards = list[dict[str, Shard]]  # by learner, and then by team


def save(learners: Workers[JointLearner], pieces: Pieces) -> Shards:
    """Writes the rows that are not among the `pieces` already."""
    there, saved = pieces.names(), []
    for index, held in enumerate(learners.each(_held)):
        shards = {}
        for team, (shard, row_bytes) in held.items():
            kept = [it for it in shard.pieces if it.name in there and it.stop > shard.oldest]
            has_grown = kept and kept[-1].stop < shard.added
            if has_grown and (kept[-1].stop - kept[-1].start) * row_bytes < SMALLEST_BYTES:
                kept.pop()
            for rows in list(_missing(shard, kept, max(PIECE_BYTES // row_bytes, 1))):
                content = learners.one(index, partial(_packed, team, rows))
                kept.append(written(pieces, rows, content))
            shards[team] = shard._replace(pieces=sorted(kept, key=lambda piece: piece.start))
        saved.append(shards)
    return saved


def remember(learners: Workers[JointLearner], shards: Shards) -> None:
    """The next `save` builds on these pieces, unless a buffer has been replaced by then."""
    learners.start([partial(_remember, each) for each in shards])()


def load(learners: Workers[JointLearner], shards: Shards, pieces: Pieces) -> None:
    """Each learner gets its own rows back. With other learners, or lost rows, all are dealt out."""
    for team in learners.first(lambda learner: list(learner.league.replay_buffers())):
        if not (saved := [each[team] for each in shards if team in each]):
            continue
        whole = all(shard.is_whole for shard in saved)
        if whole and len(saved) == len(learners):
            for index, shard in enumerate(saved):
                for piece in shard.pieces:
                    put = partial(_put_back, team, shard, piece, pieces.read(piece))
                    learners.one(index, put)
            remember(learners, [{team: shard} for shard in saved])
        else:
            _deal(learners, team, saved, pieces)
        if whole:
            learners.each(partial(_skip_warmup, team))


def _deal(learners: Workers[JointLearner], team: str, saved: list[Shard], pieces: Pieces) -> None:
    count, dealt = len(learners), 0
    capacity = math.ceil(sum(shard.capacity for shard in saved) / count)
    share = Shard(capacity, 0, max(shard.longest for shard in saved), [])
    oldest_first = sorted(
        ((shard, piece) for shard in saved for piece in shard.pieces),
        key=lambda pair: pair[1].start / pair[0].added,
    )
    for shard, piece in oldest_first:
        content, overwritten = pieces.read(piece), max(shard.oldest - piece.start, 0)
        turns = [slice(overwritten + (n - dealt) % count, None, count) for n in range(count)]
        learners.start([partial(_take, team, share, turn, content) for turn in turns])()
        dealt += piece.stop - piece.start - overwritten


def _missing(shard: Shard, kept: list[Piece], most: int) -> Iterator[range]:
    """The rows that no piece holds, at `most` so many at a time."""
    starts = [shard.oldest, *(piece.stop for piece in kept)]
    stops = [*(piece.start for piece in kept), shard.added]
    for start, stop in zip(starts, stops, strict=True):
        yield from (range(first, min(first + most, stop)) for first in range(start, stop, most))


# The rest runs on a learner.


def _buffer(learner: JointLearner, team: str) -> ReplayBuffer:
    return learner.league.replay_buffers()[team]


def _held(learner: JointLearner) -> dict[str, tuple[Shard, int]]:
    """Each buffer with the pieces that it was last saved in, and the bytes of one of its rows."""
    return {
        team: (Shard(it.capacity, it.added, it.longest, buffer.pieces), it.bytes // it.size)
        for team, buffer in learner.league.replay_buffers().items()
        if (it := buffer.replay) and it.size
    }


def _packed(team: str, rows: range, learner: JointLearner) -> bytes:
    replay = _buffer(learner, team).replay
    assert replay
    return pack(replay.numbered(rows))


def _remember(shards: dict[str, Shard], learner: JointLearner) -> None:
    for team, shard in shards.items():
        _buffer(learner, team).pieces = shard.pieces


def _put_back(team: str, shard: Shard, piece: Piece, content: bytes, learner: JointLearner) -> None:
    _take(team, shard, slice(max(shard.oldest - piece.start, 0), None), content, learner)


def _take(team: str, shard: Shard, which: slice, content: bytes, learner: JointLearner) -> None:
    rows: Batch = unpack(content, learner.device, Batch=Batch)
    _buffer(learner, team).put_back(map_tensors(lambda tensor: tensor[which], rows), shard)


def _skip_warmup(team: str, learner: JointLearner) -> None:
    _buffer(learner, team).skip_warmup()
