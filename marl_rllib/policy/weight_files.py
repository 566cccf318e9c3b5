"""A policy folder's safetensors files: their names, headers and checksums. This needs no torch."""

import json
import re
import zlib
from typing import Any

from marl_rllib.files import UNREADABLE, DamagedFile, unreadable
from marl_rllib.storage import Place

DESCRIPTION = "policy.json"
DESCRIPTION_FORMAT = 2
UNSEALED = {"crc32": "00000000"}  # in a header, this makes room for the checksum


def weights_file(folder: Place, name: str) -> Place:
    return folder / f"{name}.safetensors"


def saved_steps(folder: Place) -> list[int]:
    matches = (re.fullmatch(r"step-(\d+)\.safetensors", file.name) for file in folder.iterdir())
    return sorted(int(match[1]) for match in matches if match)


def _parts(content: bytes) -> tuple[dict[str, str], dict[str, Any], memoryview]:
    """The text fields, the table of tensors, and the tensors' bytes."""
    end = 8 + int.from_bytes(content[:8], "little")
    if not 8 < end <= len(content):
        raise ValueError("it has no header")
    table = json.loads(content[8:end])
    return table.pop("__metadata__"), table, memoryview(content)[end:]


def header_of(content: bytes) -> dict[str, str]:
    return _parts(content)[0]


def _checksum(fields: dict[str, str], table: dict[str, Any], data: memoryview) -> str:
    described = json.dumps([fields | UNSEALED, table], sort_keys=True).encode()
    return f"{zlib.crc32(data, zlib.crc32(described)):08x}"


def sealed(content: bytes) -> bytes:
    """With its checksum in the place of UNSEALED."""
    field = f'"crc32":"{_checksum(*_parts(content))}"'
    return content.replace(b'"crc32":"00000000"', field.encode(), 1)


def read_whole(file: Place) -> bytes:
    """Raises DamagedFile. Without a checksum, only a wrong length and wiped weights show."""
    try:
        fields, table, data = _parts(content := file.read_bytes())
        int(fields["env_steps"])
        if len(data) != max((each["data_offsets"][1] for each in table.values()), default=0):
            raise ValueError("it is cut short, or too long")
        if "crc32" in fields and fields["crc32"] != _checksum(fields, table, data):
            raise ValueError("it fails its checksum")
        if "crc32" not in fields and _is_wiped(table, data):
            raise ValueError("its weights are all zero")
    except UNREADABLE as error:
        raise unreadable(file, error) from None
    return content


def _is_wiped(table: dict[str, Any], data: memoryview) -> bool:
    """Whether some team's networks hold nothing but zeros."""
    live: dict[str, bool] = {}
    for key, each in table.items():
        team, _, name = key.rpartition("/")
        if name.startswith("policy.") and name.endswith(("weight", "bias")):
            live[team] = live.get(team) or any(data[slice(*each["data_offsets"])])
    return not all(live.values()) or (len(data) > 0 and not any(data))


def has_blanks(content: bytes) -> bool:
    """Whether a file without a checksum has a disk sector's worth of zeros amid its weights."""
    fields, table, data = _parts(content)
    layers = (each["data_offsets"] for key, each in table.items() if key.endswith(".weight"))
    return "crc32" not in fields and any(bytes(512) in bytes(data[a:b]) for a, b in layers)


def fault_of(file: Place) -> str:
    """Empty if it is whole, or is not there."""
    try:
        if file.exists():
            read_whole(file)
    except DamagedFile as error:
        return str(error)
    return ""
