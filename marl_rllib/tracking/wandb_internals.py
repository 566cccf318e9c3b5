"""The private names and formats of wandb that are used. None has a public equivalent."""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]
from wandb.sdk import wandb_setup
from wandb.sdk.lib import wbauth

from marl_rllib.runs.trial import DATA_UPDATES, progress
from marl_rllib.tracking.position import Position

# A run's log is in LevelDB's format: blocks of chunks, each with a checksum, a length and a kind.
_FILE_HEADER_BYTES, _BLOCK_BYTES = 7, 32_768
_CHUNK = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def own_mode() -> str:
    """From the environment and wandb's files. wandb.setup and wandb.login start its service."""
    return wandb_setup.singleton().settings.mode


def has_key() -> bool:
    """Without asking the server, or the user."""
    host = wandb_setup.singleton().settings.base_url
    return bool(
        wbauth.authenticate_session(host=host, source="marl", prompt=False, update_session=False)
    )


def release(run_id: str) -> None:
    """After a failed `init`, wandb's service holds the id as in use, and refuses another try."""
    wandb.setup().ensure_service().inform_finish(run_id)


def records(file: Path) -> Iterator[Any]:
    """Up to where a kill cut the log short, if one did.

    wandb 0.32 has no reader in Python. Nor could a note of our own stand in for the log, which
    alone says how many rows were written before a kill.
    """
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


def last_row(folder: Path, run_id: str) -> Position:
    """The furthest in a W&B run's logs. Offline, there is no server to ask."""
    last = Position()
    for log in folder.glob(f"*/run-{run_id}.wandb"):
        for row in (each.history for each in records(log)):
            values = {it.key or "/".join(it.nested_key): it.value_json for it in row.item}
            counts = {k: json.loads(values[k]) for k in values.keys() & {"env_steps", DATA_UPDATES}}
            if "env_steps" in counts:
                last = Position(max(last.step, row.step.num), max(last.env_steps, progress(counts)))
    return last
