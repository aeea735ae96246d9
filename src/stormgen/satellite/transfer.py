"""Copy small host arrays to a device without waiting for the work that is queued on it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def copy_to_device(values: Tensor | np.ndarray | Sequence[float], device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. float64 becomes float32, which every device supports."""
    tensor = torch.as_tensor(values)
    if tensor.dtype == torch.float64:
        tensor = tensor.float()
    # CUDA stages pageable memory before it returns, so the source may be freed. MPS does not.
    return tensor.to(device, non_blocking=device.type == "cuda")


def draw_normal_on_device(rng: np.random.Generator, shape: Sequence[int], device: torch.device) -> Tensor:
    """Draw standard normal values for training. A GPU uses its own generator, seeded from `rng`."""
    if device.type != "cuda":
        return copy_to_device(rng.standard_normal(shape, np.float32), device)
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    return torch.randn(tuple(shape), generator=generator, device=device)
