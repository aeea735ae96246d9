"""Selection of the device and the floating-point precision that networks run with."""

import os

import numpy as np
import torch
from torch import Tensor

from stormgen.errors import StormGenError

DTYPE_BY_NAME = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def select_device() -> torch.device:
    """Return the CUDA or MPS device if one is available, otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    if torch.backends.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def select_precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, otherwise float32.

    Emulated bfloat16 is several times slower than float32. The environment variable STORMGEN_PRECISION
    overrides the selection.
    """
    requested_name = os.environ.get("STORMGEN_PRECISION")
    if not requested_name:
        return torch.bfloat16 if _has_native_bfloat16(device) else torch.float32
    if requested_name not in DTYPE_BY_NAME:
        raise StormGenError(f"STORMGEN_PRECISION is {requested_name!r}; expected float32 or bfloat16.")
    return DTYPE_BY_NAME[requested_name]


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that runs float32 weights, as training requires, in the selected precision."""
    return torch.autocast(device.type, torch.bfloat16, enabled=select_precision(device) == torch.bfloat16)


def copy_to_device(array: np.ndarray, reference: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return `array` as a tensor on the device of `reference`, without waiting for queued CUDA kernels."""
    # The conversion is made on the CPU, because MPS has no float64.
    return torch.from_numpy(array).to(dtype).to(reference.device, non_blocking=reference.is_cuda)


def can_stop_iterating(is_converged: Tensor) -> bool:
    """Return whether all of `is_converged` is true. On a GPU return false, since reading it would block."""
    return is_converged.is_cpu and bool(is_converged.all())


def _has_native_bfloat16(device: torch.device) -> bool:
    match device.type:
        case "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        case "cpu":
            return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        case _:
            return False
