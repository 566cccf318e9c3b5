"""Trees of tensors as the safetensors files of a checkpoint."""

import json
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from marl_rllib.policy.weight_files import header_of

_STORED_AS = {"TeamObservation": "Percept", "Memory": "Carry"}  # the format's names for classes


def pack(state: Any) -> bytes:
    """Nested dicts, lists, tuples and dataclasses of tensors and JSON's plain values."""
    tensors: dict[str, Tensor] = {}
    addresses: set[int] = set()

    def described(value: Any) -> Any:
        if isinstance(value, Tensor):
            key, tensor = str(len(tensors)), value.detach().cpu().contiguous()
            # safetensors refuses tensors that share memory. Copying all would fragment the heap.
            address = tensor.untyped_storage().data_ptr()
            tensors[key] = tensor.clone() if address in addresses else tensor
            addresses.add(address)
            return {"tensor": key}
        if isinstance(value, Mapping):
            return {"dict": [[key, described(each)] for key, each in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(described, value))}
        if is_dataclass(value):
            name = type(value).__name__
            return {"record": [_STORED_AS.get(name, name), described(vars(value))]}
        return value

    header = {"state": json.dumps(described(state))}
    return safetensors.torch.save(tensors, header)


def unpack(content: bytes, device: torch.device, **records: Callable[..., Any]) -> Any:
    """What pack() was given, with its tensors on `device`. `records` make its dataclasses."""
    tensors = safetensors.torch.load(content)
    records = {_STORED_AS.get(name, name): make for name, make in records.items()}

    def built(value: Any) -> Any:
        match value:
            case {"tensor": key}:
                return tensors[key].to(device)
            case {"dict": items}:
                return {key: built(each) for key, each in items}
            case {"list": items}:
                return list(map(built, items))
            case {"tuple": items}:
                return tuple(map(built, items))
            case {"record": [name, fields]}:
                return records[name](**built(fields))
        return value

    return built(json.loads(header_of(content)["state"]))
