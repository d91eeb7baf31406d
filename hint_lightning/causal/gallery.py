"""Choose the images that a result's pictures show."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.data.colours import channel_range, natural_colours, shrink

_SHOWN = 8
_EXAMPLES = 8
_SIDE = 64


@dataclass(frozen=True)
class ShownImages:
    """Indices into the sample.

    Attributes:
        shown: Held-out images, spread over the predicted classes, on which every concept is drawn.
        strongest: By layer, the images on which each concept is strongest, ``(concepts, examples)``.
        kept: All of these without repeats, ``shown`` first.
    """

    shown: Tensor
    strongest: Mapping[str, Tensor]
    kept: Tensor

    @classmethod
    def choose(cls, held_out: Tensor, predictions: Tensor, strengths: Mapping[str, Tensor]) -> "ShownImages":
        """Choose from the held-out images' indices, and every image's prediction and concept strengths."""
        held_out = held_out[predictions[held_out].argsort(stable=True)]
        shown = torch.stack([part[0] for part in held_out.tensor_split(min(_SHOWN, len(held_out)))])
        strongest = {
            layer: values.argsort(dim=0, descending=True, stable=True)[:_EXAMPLES].T
            for layer, values in strengths.items()
        }
        others = torch.cat([index.flatten() for index in strongest.values()]).unique()
        return cls(shown, strongest, torch.cat([shown, others[~torch.isin(others, shown)]]))

    def examples(self, layer: str) -> Tensor:
        """A layer's strongest images, as places in ``kept``."""
        return (self.strongest[layer][..., None] == self.kept).byte().argmax(dim=-1)

    def thumbnails(self, images: Tensor) -> Tensor:
        """The kept images in natural colours; none if the inputs are not pictures."""
        if images.ndim != 4:
            return images.new_zeros(0, 3, 1, 1, dtype=torch.uint8)
        return natural_colours(shrink(images[self.kept], _SIDE), channel_range(images))
