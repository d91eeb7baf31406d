"""Keep the package's own work out of the user's random numbers, gradients and modes."""

import pickle
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

_RAISES = 2  # torch's mode in which an operation without a deterministic kernel is an error
_left_inference_mode = ContextVar("left_inference_mode", default=False)


@contextmanager
def isolated() -> Iterator[None]:
    """Step out of the caller's inference mode, with gradients off and the random generators isolated."""
    token = _left_inference_mode.set(has_left_inference_mode() or torch.is_inference_mode_enabled())
    try:
        with _generators_put_back(), _any_kernel_allowed(), torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        _left_inference_mode.reset(token)


@contextmanager
def _generators_put_back() -> Iterator[None]:
    from lightning.pytorch.utilities.seed import isolate_rng  # late: the explorer must start quickly

    generators = isolate_rng(include_cuda=torch.cuda.is_initialized())
    on_a_mac = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    generators.__enter__()
    try:
        yield
    finally:
        generators.__exit__(None, None, None)  # told of an error, it would leave the generators where they are
        if on_a_mac is not None:
            torch.mps.set_rng_state(on_a_mac)


@contextmanager
def _any_kernel_allowed() -> Iterator[None]:
    """Under ``deterministic=True``, go on where an operation has no such kernel. None of this work reaches training."""
    if torch.get_deterministic_debug_mode() != _RAISES:
        yield
        return
    torch.set_deterministic_debug_mode("warn")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic")
            yield
    finally:
        torch.set_deterministic_debug_mode(_RAISES)


def random_state(device: torch.device) -> bytes:
    """The state of the global random generators. It differs after any of them has been drawn from."""
    tensors = [torch.get_rng_state()]
    if device.type != "cpu":
        tensors.append(torch.get_device_module(device).get_rng_state(device))
    return pickle.dumps([random.getstate(), np.random.get_state(), [own.numpy() for own in tensors]])


def skip_random_numbers(count: int, device: torch.device) -> None:
    """Inside `isolated`, move the global generators on, so that a model draws other numbers."""
    for _ in range(count):
        random.random()
        np.random.random()
        torch.rand(1, device="cpu")
        torch.rand(1, device=device)


def has_left_inference_mode() -> bool:
    """Say whether `isolated` stepped out of inference mode, whose tensors autograd cannot use."""
    return _left_inference_mode.get()
