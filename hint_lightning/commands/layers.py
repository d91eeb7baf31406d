"""``hint-lightning layers``."""

from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from hint_lightning.commands.loading import build_model, read_checkpoint
from hint_lightning.core.errors import CallError, ConfigurationError
from hint_lightning.model.guess import with_guessed_call
from hint_lightning.model.head import NoLogitsError
from hint_lightning.model.layout.layers import LayerInfo, Trace
from hint_lightning.model.layout.stages import largest_stages, last_stages
from hint_lightning.model.network import Network
from hint_lightning.reporting.report import Table


def run(*, model: str, image_size: int, checkpoint: Path | None, channels: int, every: bool) -> None:
    """Print the layers on the model's main path, or all of them, and mark the default ones."""
    network = build_model(model, read_checkpoint(checkpoint) if checkpoint else {})
    shape = (2, channels, image_size, image_size)
    try:
        traced = _traced(network, torch.rand(shape, generator=torch.Generator().manual_seed(0)))
    except CallError as error:
        cause = error.__cause__ or error  # its advice is for batches
        raise ConfigurationError(
            f"The model failed on images of shape {shape}: {cause} See --image-size and --channels."
        ) from error
    defaults = last_stages(traced) if traced.logits else largest_stages(traced)
    rows = []
    for info in traced.layers:
        is_block = not traced.logits and info.maps and list(info.module.children())
        if every or info.is_cut or info.name in defaults or is_block:
            output = "x".join(map(str, info.shape[1:]))
            layouts = "/".join(map(str, info.layouts))
            rows.append([info.name, type(info.module).__name__, output, layouts, _remark(info, defaults, traced)])
    print(Table(["layer", "type", "output", "layout", ""], rows).to_text())


def _traced(model: nn.Module, images: Tensor) -> Trace:
    network = with_guessed_call(Network(model), images)
    with suppress(NoLogitsError):
        network = network.with_head(images, None)
    trace = network.with_trace(images).trace
    assert trace is not None
    return trace


def _remark(info: LayerInfo, defaults: list[str], traced: Trace) -> str:
    if info.name in defaults:
        return "<- default"
    return "" if info.has_gradient or not traced.logits else "no gradient"
