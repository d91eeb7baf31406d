"""What was found at one layer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Self

import torch
from torch import Tensor

from hint_lightning.causal.autoencoder import Coder, ConceptAutoencoder, NeuronCodes
from hint_lightning.causal.covering import COUNTS
from hint_lightning.causal.sites import Site
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.storage.snapshot import Record


def scale_maps(maps: Tensor, peaks: Tensor, *, clip: bool = False) -> Tensor:
    """Bring maps ``(images, concepts, h, w)`` into [0, 1], where 1 is each concept's typical peak.

    A map that exceeds it is scaled down as a whole, or with ``clip`` cut off there.
    """
    scaled = maps.abs() / peaks.to(maps.device)[:, None, None]
    if clip:
        return scaled.clamp(max=1)
    return scaled / scaled.amax(dim=(2, 3), keepdim=True).clamp(min=1)


@dataclass(frozen=True, eq=False, repr=False)
class LayerConcepts:
    """One layer's concepts. Every tensor is on the CPU, and its first axis counts the concepts.

    Attributes:
        site: The layer.
        weights: The autoencoder's ``state_dict``; empty where the neurons are the concepts.
        names: The known concept that each one overlaps most, if any.
        overlaps: The intersection over union with that concept's mask; NaN if there was none to compare with.
        thresholds: A concept is high where its map's mean is above this.
        peaks: A map's typical highest value, on images where the concept is high.
        frequencies: The share of images on which each concept is high.
        effects: The graph's signed effect of setting a concept low and high, ``(concepts, 2, classes)``.
        expected: The graph's expected size of that effect.
        predicted: The graph's change in each class's share when a concept is zeroed, ``(concepts, classes)``.
        measured: The same change, measured by zeroing it in the network on held-out images.
        flips: The share of held-out predictions that zeroing changes.
        arrows: The strength of the arrows to the next layer or the prediction, ``(concepts, children)``.
        examples: The strongest images of each concept, as indices of the result's thumbnails, ``(concepts, n)``.
        example_maps: Its maps on them, each scaled to its own peak, as ``(concepts, n, h, w)`` bytes that lie evenly.
        shown_maps: Its maps on the result's first thumbnails, which are held-out images, scaled to ``peaks``.
        coverings: What `count_losses` gave for each, ``(concepts, classes, 5)``.
    """

    site: Site
    weights: Mapping[str, Tensor]
    names: tuple[str | None, ...]
    overlaps: Tensor
    thresholds: Tensor
    peaks: Tensor
    frequencies: Tensor
    effects: Tensor
    expected: Tensor
    predicted: Tensor
    measured: Tensor
    flips: Tensor
    arrows: Tensor
    examples: Tensor
    example_maps: Tensor
    shown_maps: Tensor
    coverings: Tensor

    def __repr__(self) -> str:
        return f"LayerConcepts({self.site.layer!r}, {self.site.concepts} concepts)"

    def coder(self) -> Coder:
        """Build the layer's autoencoder anew."""
        if not self.site.learned:
            return NeuronCodes()
        return ConceptAutoencoder(self.weights).requires_grad_(False)

    def to_record(self) -> Record:
        """Take the layer apart for storing."""
        tensors = {field.name: getattr(self, field.name) for field in fields(self) if field.type is Tensor}
        tensors |= {f"weights/{key}": tensor for key, tensor in self.weights.items()}
        layout = self.site.layout
        site = {**asdict(self.site), "layout": str(layout)}
        return Record({"site": site, "geometry": layout.geometry.to_json(), "names": list(self.names)}, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Put it together again."""
        site = dict(record.meta["site"])
        site["layout"] = Layout.parse(site["layout"], record.meta.get("geometry"))
        site["grid"] = tuple(site["grid"])
        untested = torch.zeros(*record.tensors["measured"].shape, COUNTS, dtype=torch.long, device="cpu")
        stored = {"coverings": untested, **record.tensors}  # format 1 has none
        tensors = {field.name: stored[field.name] for field in fields(cls) if field.type is Tensor}
        return cls(site=Site(**site), weights=record.under("weights"), names=tuple(record.meta["names"]), **tensors)
