"""A Lightning training loop that can run inside another one without disturbing it."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.seed import isolate_rng
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from hint_lightning.core.scope import inference_tensors_allowed

LEARNING_RATE = 0.01


class _Minimisation(LightningModule):
    """Holds no submodule, so the Trainer moves nothing and the loss runs on whatever device it is written for."""

    def __init__(self, loss: Callable[[int], Tensor], parameters: Iterable[nn.Parameter], steps: int) -> None:
        super().__init__()
        self.loss = loss
        self.trained = list(parameters)
        self.steps = steps
        self.context = inference_tensors_allowed()

    def training_step(self, step: int) -> Tensor:
        with self.context:
            return self.loss(step)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.Adam(self.trained, lr=LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, self._rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _rate(self, step: int) -> float:
        """Rise over the first tenth of the steps, then fall to zero."""
        return min(10 * (step + 1) / self.steps, 1 - step / self.steps)


def minimise(loss: Callable[[int], Tensor], parameters: Iterable[nn.Parameter], *, steps: int) -> None:
    """Minimise ``loss(step)`` with Adam.

    The Trainer runs in a thread of its own. There it installs no signal handlers and is outside the caller's
    inference mode and autocast, while Ctrl-C still reaches the caller as a `KeyboardInterrupt`. It is told of no
    cluster and one process, so it leaves the process group alone, and it is given no flag that would change torch's.
    """
    with _quiet(), isolate_rng(torch.cuda.is_initialized()), ThreadPoolExecutor(max_workers=1) as thread:
        trainer = Trainer(
            accelerator="cpu",
            devices=1,
            plugins=[LightningEnvironment()],
            max_epochs=1,
            barebones=True,
        )
        try:
            if torch.cuda.is_initialized():  # a new thread starts on GPU 0, which may be another rank's
                thread.submit(torch.cuda.set_device, torch.cuda.current_device()).result()
            thread.submit(trainer.fit, _Minimisation(loss, parameters, steps), range(steps)).result()
        finally:
            trainer.should_stop = True


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the Trainer's banners and advice, which the user would take to be about their own run."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.INFO))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logging.disable(disabled)
