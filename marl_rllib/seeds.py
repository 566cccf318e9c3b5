"""One independent random stream per purpose, all derived from the run's seed."""

import hashlib

import torch


def derive(seed: int, *stream: str | int) -> int:
    """The seed of a named stream. Unlike `seed + index`, no two runs share one."""
    digest = hashlib.blake2b(repr((seed, *stream)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


def generator(device: torch.device | str, seed: int, *stream: str | int) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *stream))
