"""The optimizer of the encoder and bottleneck stages."""

import math
from collections.abc import Iterable

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import nn

_WARM_UP = 0.05


def annealed_adam(parameters: Iterable[nn.Parameter], rate: float, trainer: Trainer) -> OptimizerLRSchedulerConfig:
    """Adam, warmed up and then annealed along a cosine to the Trainer's last step; constant if it has none."""
    steps = trainer.estimated_stepping_batches

    def factor(step: int) -> float:
        if not 0 < steps < math.inf:
            return 1.0
        return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * min(1, step / steps))) / 2

    optimizer = torch.optim.Adam([p for p in parameters if p.requires_grad], rate, (0.9, 0.99), foreach=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
