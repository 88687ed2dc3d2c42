"""Where torch computes, and which types are fast there."""

import gc
import threading
from collections.abc import Collection, Sequence

import torch

from engines.errors import UnsupportedModelError
from engines.memory import HOST, Device
from engines.system.processor import processor_name
from engines.types import STEP_TOKENS

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# For activations and the kernels' workspaces.
_GPU_HEADROOM = 2**29
_GPU_MEMORY_A_STEP, _MOST_STEPS_IN_ONE = 2**33, 8

RECORDING = threading.Lock()
"""CUDA records one graph at a time, and meanwhile nothing may be freed."""


def has_cuda() -> bool:
    return torch.cuda.is_available()


def pick_device(wanted: str) -> torch.device:
    if wanted == "auto":
        wanted = "cuda" if has_cuda() else "mps" if torch.backends.mps.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps"] * torch.backends.mps.is_available()
    name = "cuda:0" if wanted == "cuda" else wanted
    if name not in present:
        raise UnsupportedModelError(
            f"torch {torch.__version__} finds no device {wanted}. Set device to "
            f"{' or '.join(present)}, or check the GPU's driver and that torch is built for it"
        )
    return torch.device(name)


def device_name(device: torch.device) -> str:
    """The hardware's. A Mac's GPU is part of its processor."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{processor_name()} ({device.type})"


def memory_of(device: torch.device) -> Device:
    if device.type == "cpu":
        return HOST

    def reclaim() -> None:
        with RECORDING:
            gc.collect()
        empty_cache(device)
        HOST.reclaim()

    def free_on_gpu() -> int:
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return max(0, torch.cuda.mem_get_info(device)[0] + cached - _GPU_HEADROOM)

    if device.type == "mps":
        return Device(HOST.name, HOST.available, reclaim)
    return Device(str(device), free_on_gpu, reclaim)


def empty_cache(device: torch.device) -> None:
    if device.type != "cpu":
        with RECORDING:
            getattr(torch, device.type).empty_cache()


def step_tokens(device: torch.device) -> int:
    """A large GPU computes a usual step faster than Python can launch it."""
    if device.type != "cuda":
        return STEP_TOKENS
    steps: int = torch.cuda.get_device_properties(device).total_memory // _GPU_MEMORY_A_STEP
    return STEP_TOKENS * min(max(1, steps), _MOST_STEPS_IN_ONE)


def check_ids(ids: Sequence[int], count: int) -> None:
    """On CUDA, one past a table's end would fail every later kernel of the process."""
    if not 0 <= min(ids) <= max(ids) < count:
        raise IndexError(f"the model has embeddings only for the indices 0 to {count - 1}")


def fast_dtypes(device: torch.device) -> Collection[str]:
    """Those that the hardware multiplies itself. Emulated, a prompt takes several times longer."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        return ("fp32", "fp16")
    if device.type != "cpu":
        return ("fp32", "fp16", "bf16")
    features = torch.cpu.get_capabilities()
    return ("fp32", "bf16") if features.get("avx512_bf16") or features.get("bf16") else ("fp32",)
