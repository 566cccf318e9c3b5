"""Whether this process can use a GPU, and what a device is called."""

import platform
import warnings
from dataclasses import dataclass

import torch

from marl_rllib.errors import InputError


@dataclass(frozen=True)
class Gpu:
    name: str = "GPU"
    free_bytes: int = 0
    fault: str = ""  # why torch cannot use it
    cuda: bool = True  # Ray also counts Apple's as a GPU


def try_gpu(device: torch.device | str = "cuda") -> Gpu:
    """Runs a kernel. On too old a card, torch.cuda.is_available() holds and every kernel fails."""
    if platform.system() == "Darwin":
        return Gpu(fault="training uses only CUDA's GPUs, and a Mac has none.", cuda=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
        return Gpu(torch.cuda.get_device_name(device), torch.cuda.mem_get_info(device)[0])
    except Exception as error:  # an AssertionError, if torch was built without CUDA
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return Gpu(fault=f"torch {torch.__version__} cannot use the GPU: {cause}.")


def require_usable(gpu: Gpu) -> None:
    if gpu.fault:
        cure = "Set it to 0, or install another torch." if gpu.cuda else "Set it to 0."
        raise InputError(f"resources.gpus: {gpu.fault} {cure}")


def device_name(device: torch.device) -> str:
    if device.type != "cuda":
        return device.type
    return f"{device} ({torch.cuda.get_device_name(device)})"
