"""Choose and check the layers where concepts are found."""

from dataclasses import dataclass, replace

from torch import Tensor

from hint_lightning.causal.graph import check_size
from hint_lightning.causal.options import CausalOptions
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.model.hooks import plain_name
from hint_lightning.model.layout.axes import Size
from hint_lightning.model.layout.layers import LayerInfo, Trace
from hint_lightning.model.layout.layouts import Layout, folded
from hint_lightning.model.layout.stages import last_stages
from hint_lightning.model.network import Network


@dataclass(frozen=True)
class Site:
    """A layer that holds concepts, and how its output converts to rows ``(images, positions, neurons)``.

    Class and register tokens count as positions, since a concept could otherwise pass by in them.

    Attributes:
        layer: The layer's name.
        layout: The layout of its output.
        grid: The size of its maps.
        concepts: How many concepts it has.
        learned: Whether they come from an autoencoder, or are the neurons themselves.
    """

    layer: str
    layout: Layout
    grid: Size
    concepts: int
    learned: bool

    def to_rows(self, output: Tensor) -> Tensor:
        """Read the layer's output, as float32."""
        moved = output.movedim(*self._axes)
        return moved.reshape(len(moved), -1, moved.shape[-1]).float()

    def to_output(self, rows: Tensor, like: Tensor) -> Tensor:
        """Write rows in the form of an output, which may have another number of images."""
        positions = like.movedim(*self._axes).shape[1:-1]
        output = rows.reshape(len(rows), *positions, -1).movedim(*reversed(self._axes)).to(like.dtype)
        return output.contiguous() if like.is_contiguous() else output

    def to_maps(self, codes: Tensor) -> Tensor:
        """Arrange codes ``(images, positions, concepts)`` as maps ``(images, concepts, h, w)``; see `folded`."""
        return folded(codes[:, self.layout.extra_tokens :].transpose(1, 2).unflatten(2, self.grid))

    @property
    def _axes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (int(self.layout.kind == "tokens_first"), self.layout.neuron_axis), (0, -1)


def find_sites(
    network: Network, images: Tensor, options: CausalOptions, classes: int | None
) -> tuple[list[Site], Network, list[str]]:
    """List the chosen layers in forward order, refusing any on which the method cannot work.

    It also gives the network with its head, and the warnings about both. ``classes`` is the data set's count, if any.
    """
    network = network.with_head(images, classes).with_trace(images, options.layouts)
    head, traced = network.described()
    names = options.named_layers or last_stages(traced)[-1:]
    places = {name: traced.layers.index(traced[name]) for name in names}
    if len(set(places.values())) < len(names):
        raise ConfigurationError(f"layers names the same layer twice: {listing(names)}.")
    sites = [_site(name, traced, options.concepts_at(name)) for name in sorted(names, key=places.__getitem__)]
    check_size({site.layer: site.concepts for site in sites}, max(2, traced.logits))
    layouts, notes = network.placed(images, {site.layer: site.layout for site in sites}, options.layouts)
    return [replace(site, layout=layouts[site.layer]) for site in sites], network, [*head.notes, *notes.values()]


def _site(name: str, traced: Trace, concepts: int | None) -> Site:
    info = traced[name]
    if traced.obstacle and not any(other.has_gradient and other.is_cut for other in traced.layers):
        raise ConfigurationError(f"The logits cannot be traced back to layer {name!r}. {traced.obstacle}")
    if not info.is_cut:
        raise ConfigurationError(
            f"Layer {name!r} is not a full cut of the network: the logits also see the image by a path around it, "
            f"such as a skip connection, so its concepts cannot account for the prediction.{_advice(info, traced)}"
        )
    layout = info.layout
    if not info.has_gradient:
        raise ConfigurationError(
            f"The logits do not depend on the positions of layer {name!r}, as after a transformer's last block."
            f"{_advice(info, traced)}"
        )
    neurons, *grid = info.maps or (0, 0, 0)  # a layer with a layout has maps
    return Site(plain_name(name), layout, tuple(grid), concepts or neurons, learned=concepts is not None)


def _advice(info: LayerInfo, traced: Trace) -> str:
    place = traced.layers.index(info)
    usable = [
        (not info.name.startswith(f"{other.name}."), abs(index - place), other.name)
        for index, other in enumerate(traced.layers)
        if other.is_cut and other.has_gradient and other.maps
    ]
    nearest = [name for *_, name in sorted(usable)[:4]]
    return f" The nearest layers that work: {listing(nearest)}." if nearest else " No layer of this model works."
