"""The optimiser loop of the autoencoders."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from hint_lightning.core.scope import isolated

LEARNING_RATE = 0.01


def minimise(loss: Callable[[int], Tensor], parameters: Iterable[nn.Parameter], *, steps: int) -> None:
    """Minimise ``loss(step)`` with Adam. The rate rises over the first tenth of the steps, then falls to zero."""
    trained = list(parameters)
    optimizer = torch.optim.Adam(trained)
    with isolated(), torch.enable_grad(), torch.autocast(trained[0].device.type, enabled=False):
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(10 * (step + 1) / steps, 1 - step / steps)
            optimizer.zero_grad()
            loss(step).backward()
            optimizer.step()
