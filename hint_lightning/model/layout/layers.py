"""What is known of a model's layers: their shapes, layouts and places in the network."""

from dataclasses import dataclass, field

from torch import nn

from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.model.hooks import find_modules, pick_call, split_call
from hint_lightning.model.layout.axes import Size
from hint_lightning.model.layout.layouts import Layout


@dataclass(frozen=True)
class LayerInfo:
    """What one call of one module returned.

    Attributes:
        name: The dotted path, with ``#call`` where the module runs several times.
        module: The module itself.
        shape: The raw output's shape, for two images.
        layouts: The layouts that it may have; a usable layer has exactly one.
        maps: ``(neurons, *grid)``, or None without a single layout.
        is_cut: Whether everything that the logits know of the image passes through this output.
        has_gradient: Whether the logits depend on its positions.
        view: Which of an image's views it is of; see `Trace`.
    """

    name: str
    module: nn.Module = field(repr=False)
    shape: tuple[int, ...]
    layouts: tuple[Layout, ...]
    maps: Size | None
    is_cut: bool
    has_gradient: bool
    view: int = 0

    @property
    def layout(self) -> Layout:
        """The layout, or an error that says how to give it."""
        if len(self.layouts) == 1:
            return self.layouts[0]
        if 2 not in self.shape[:2] or (len(self.shape) != 3 and self.shape[0] != 2):
            raise ConfigurationError(
                f"Layer {self.name!r} does not keep one row an image: its output for 2 images has shape {self.shape}, "
                f"as when windows or frames join the batch. Choose a layer where the model has put them back, or "
                f"let batch_fn give the model one crop or frame of each image."
            )
        guesses = f"it may be {listing(map(str, self.layouts))}" if self.layouts else "no known layout fits"
        raise ConfigurationError(
            f"Cannot tell the layout of layer {self.name!r}, whose output for 2 images has shape {self.shape}: "
            f"{guesses}. Choose another layer, or pass layouts={{{self.name!r}: ...}} with 'channels_first', "
            f"'channels_last', 'flat' or, for one token before the patches, 'tokens:1' or 'tokens_first:1'."
        )


@dataclass(frozen=True)
class Trace:
    """What is known of a model's layers.

    Attributes:
        model: The model.
        layers: In the order in which they finish.
        logits: How many the model has; 0 if its output is not read.
        obstacle: What hides layers or stops their gradients, as a sentence to add to an error; or empty.
        views: How often a pass runs the whole trunk, as for the crops or mirror images of one image.
    """

    model: nn.Module = field(repr=False)
    layers: tuple[LayerInfo, ...]
    logits: int
    obstacle: str = ""
    views: int = 1

    def __getitem__(self, layer: str) -> LayerInfo:
        calls = self._calls_of(layer)
        return calls[pick_call(layer, len(calls))]

    def views_of(self, layer: str) -> list[str]:
        """The calls that a name stands for. A module that runs once for each view stands for all of them."""
        path, call = split_call(layer)
        if self.views > 1 and call is None and len(self._calls_of(layer)) == self.views:
            return [f"{path}#{view}" for view in range(self.views)]
        return [layer]

    def for_all_views(self, layer: str) -> str:
        """Turn the name of a module's call for the first view into the name for all views, if there is one."""
        path = split_call(layer)[0]
        return path if len(self.views_of(path)) > 1 else layer

    def _calls_of(self, layer: str) -> list[LayerInfo]:
        module = find_modules(self.model, [layer])[layer]
        return [info for info in self.layers if info.module is module]
