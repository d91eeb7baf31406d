"""Where, and in which type, statistics are computed."""

import numpy as np
import torch


def statistics_device(device: torch.device) -> torch.device:
    """The model's device, unless it has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def from_host(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Put a small array on a device. The copy joins a GPU's queue, and does not wait for it to empty."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def working_dtype() -> torch.dtype:
    """float32, unless the user lets its matrix products run at lower precision. That setting is not ours to change."""
    try:
        exact = torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # it was set for one backend only
        exact = False
    return torch.float32 if exact else torch.float64
