"""The options that the callback and `explain_causes` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from hint_lightning.causal.graph import check_size
from hint_lightning.causal.losses import LossWeights
from hint_lightning.core.errors import ConfigurationError, check_count, listing
from hint_lightning.core.options import check_names, check_sampling
from hint_lightning.data.batches import BatchFn
from hint_lightning.model.call import LogitsFn, check_access
from hint_lightning.model.step.replay import Request

MIN_IMAGES = 8


@dataclass(frozen=True, kw_only=True)
class CausalOptions:
    """How to discover concepts and measure their effects.

    Attributes:
        layers: Full cuts of the network, by dotted name; by default, the output of the last stage.
        n_concepts: How many concepts to learn at each layer, or a number for each layer's name. None learns
            nothing and takes the layer's own neurons as its concepts.
        steps: Training steps for each autoencoder, of 32 images each.
        loss_weights: The weights of the autoencoders' losses.
        trials: How many passes of an image, with random concepts zeroed, the graph is fitted to.
        min_agreement: Give no effects if the autoencoded network keeps a smaller share of the original's predictions.
        max_images: The most images to use; None for all. A quarter are held out. All are kept in main memory.
        seed: Seeds the choice of images, the autoencoders and the interventions.
        batch_fn: Turns a batch into ``(images, labels)``.
        logits_fn: ``logits_fn(model, images)`` returns the class logits.
        layouts: Layouts by layer name, where they cannot be inferred.

    Example:
        >>> CausalOptions(n_concepts={"layer3": 4, "layer4": 8}).named_layers
        ['layer3', 'layer4']
    """

    layers: str | Sequence[str] | None = None
    n_concepts: int | Mapping[str, int | None] | None = 8
    steps: int = 600
    loss_weights: LossWeights = field(default_factory=LossWeights)
    trials: int = 16384
    min_agreement: float = 0.8
    max_images: int | None = 2048
    seed: int = 0
    batch_fn: BatchFn | None = None
    logits_fn: LogitsFn | None = None
    layouts: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("trials", self.trials)
        check_sampling(self.max_images, self.seed, fewest=MIN_IMAGES)
        if not isinstance(self.min_agreement, Real) or not 0 <= self.min_agreement <= 1:
            raise ConfigurationError(f"min_agreement must lie between 0 and 1; got {self.min_agreement!r}.")
        if not isinstance(self.loss_weights, LossWeights):
            raise ConfigurationError(f"loss_weights must be a LossWeights; got {self.loss_weights!r}.")
        check_access(self.batch_fn, self.logits_fn, self.layouts)
        self._check_layers()

    @property
    def named_layers(self) -> list[str]:
        """The layers that the user named, in ``layers`` or else as the keys of ``n_concepts``."""
        if isinstance(self.layers, str):
            return [self.layers]
        if self.layers is not None:
            return list(self.layers)
        if isinstance(self.n_concepts, Mapping):
            return list(self.n_concepts)
        return []

    @property
    def request(self) -> Request:
        """What is asked of the model's call."""
        return Request(self.named_layers, has_batch_fn=self.batch_fn is not None, images_only=True)

    def concepts_at(self, layer: str) -> int | None:
        """How many concepts to learn at a layer."""
        if isinstance(self.n_concepts, Mapping):
            return self.n_concepts[layer]
        return self.n_concepts

    def _check_layers(self) -> None:
        check_names("layers", self.layers)
        layers = self.named_layers
        if isinstance(self.n_concepts, Mapping) and (not layers or set(self.n_concepts) != set(layers)):
            raise ConfigurationError(
                f"n_concepts needs one entry for each layer ({listing(layers)}); got {dict(self.n_concepts)}."
            )
        for layer in layers or ["the last stage"]:
            if (count := self.concepts_at(layer)) is not None:
                check_count("n_concepts", count)
                check_size({layer: count})
