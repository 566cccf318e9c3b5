"""Reading the logs that wandb keeps on disk, for which it has no reader in Python."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

# LevelDB's log format: blocks of chunks, each with a checksum, a length and a kind.
_FILE_HEADER_BYTES, _BLOCK_BYTES = 7, 32_768
_CHUNK = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def records(file: Path) -> Iterator[Any]:
    """Up to where a kill cut the log short, if one did."""
    content, at, record = file.read_bytes(), _FILE_HEADER_BYTES, b""
    with suppress(struct.error, DecodeError):
        while True:
            if (left := -at % _BLOCK_BYTES) < _CHUNK.size:
                at += left
            _, length, kind = _CHUNK.unpack_from(content, at)
            record += struct.unpack_from(f"{length}s", content, at + _CHUNK.size)[0]
            at += _CHUNK.size + length
            if kind in (_WHOLE, _LAST):
                yield Record.FromString(record)
                record = b""


def last_step(folder: Path, run_id: str) -> int:
    """The highest step in a W&B run's logs. Offline, there is no server to ask."""
    logs = folder.glob(f"*/run-{run_id}.wandb")
    return max((each.history.step.num for log in logs for each in records(log)), default=0)
