"""``hint-lightning layers``."""

from pathlib import Path

import torch
from torch import Tensor, nn

from hint_lightning.commands.loading import build_model, read_checkpoint
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.logits import NoLogitsError, UnpreparedInputError, to_model
from hint_lightning.core.stages import largest_stages, last_stages
from hint_lightning.core.trace import LayerInfo, Trace, trace
from hint_lightning.reporting.report import Table


def run(*, model: str, image_size: int, checkpoint: Path | None, channels: int, every: bool) -> None:
    """Print the layers on the model's main path, or all of them, and mark the default ones."""
    network = build_model(model, read_checkpoint(checkpoint) if checkpoint else {})
    shape = (2, channels, image_size, image_size)
    try:
        traced = _traced(network, to_model(torch.rand(shape, generator=torch.Generator().manual_seed(0)), network))
    except RuntimeError as error:
        cause = error.__cause__ if isinstance(error, UnpreparedInputError) else error  # its advice is for batches
        raise ConfigurationError(
            f"The model failed on images of shape {shape}: {cause} See --image-size and --channels."
        ) from error
    defaults = last_stages(traced) if traced.logits else largest_stages(traced)
    rows = [
        [
            i.name,
            type(i.module).__name__,
            "x".join(map(str, i.shape[1:])),
            "/".join(map(str, i.layouts)),
            _remark(i, defaults, traced),
        ]
        for i in traced.layers
        if every or i.is_cut or i.name in defaults or (not traced.logits and i.maps and [*i.module.children()])
    ]
    print(Table(["layer", "type", "output", "layout", ""], rows).to_text())


def _traced(network: nn.Module, images: Tensor) -> Trace:
    try:
        return trace(network, images)
    except NoLogitsError:
        return trace(network, images, has_head=False)


def _remark(info: LayerInfo, defaults: list[str], traced: Trace) -> str:
    if info.name in defaults:
        return "<- default"
    return "" if info.has_gradient or not traced.logits else "no gradient"
