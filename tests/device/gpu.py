"""A real GPU, with the stand-in's names. Its meter counts the waits that CUDA itself reports."""

import warnings
from contextlib import contextmanager

import torch

from tests import tiny
from tests.device.meter import meter

DEVICE = torch.device("cuda:0")
_WAIT = "called a synchronizing CUDA operation"


@contextmanager
def counting_waits():
    """Convolutions run without TF32 meanwhile, so that their results can be set beside the CPU's."""
    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.filterwarnings("always", _WAIT)
        warnings.showwarning = lambda message, *_: _WAIT in str(message) and meter.wait()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


def trainer_options():
    """What puts a Trainer on the GPU."""
    return dict(tiny.DEVICE)
