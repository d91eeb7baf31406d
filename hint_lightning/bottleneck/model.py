"""Stage 3: learn concepts and classes from the latents of a frozen encoder."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn import functional

from hint_lightning.bottleneck.augmentation import Augment, augmented
from hint_lightning.bottleneck.batches import ConceptBatch, read_batch, read_images
from hint_lightning.bottleneck.grounding import Grounding, GroundingOptions, ground
from hint_lightning.bottleneck.head import LayerwiseHead
from hint_lightning.bottleneck.inversion import annealed_adam
from hint_lightning.bottleneck.specificity import MaskCheck, check_masks
from hint_lightning.concepts.names import repeated
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name
from hint_lightning.data.batches import BatchFn


class Prediction(NamedTuple):
    """Concept probabilities, ``(images, concepts)``, and the class logits that follow, ``(images, classes)``."""

    concepts: Tensor
    logits: Tensor


class ConceptBottleneck(LightningModule):
    """Predicts concepts from W+ and the class from the concepts, and shows where each concept was read.

    Args:
        encoder: Maps images in [-1, 1] to W+. It is frozen.
        generator: Maps W+ back to images. It is frozen. If it has ``sketch_layers``, no concept is read from that many
            layers at the start of W+.
        concepts: The concepts' names, in the order of the labels' columns.
        classes: The classes' names, in label order.
        latent_shape: ``(styles, latent_size)``, if the generator lacks those two attributes.
        learning_rate: The peak rate.
        concept_weight: The weight of the concepts' loss beside the class's. Near 1, the class leaks into concepts.
        ridge: The weight of the directions' mean squared length. It keeps them to where the latents really vary.
        augment: Changes each batch of training images, as `RandomViews` does. It must leave their labels true.
        batch_fn: Turns a batch into ``(images, concepts, labels)``, optionally followed by masks.

    Example:
        >>> from hint_lightning.bottleneck import PyramidEncoder, StyleGenerator
        >>> names = {"concepts": ["veil", "dots"], "classes": ["common", "atypical", "melanoma"]}
        >>> model = ConceptBottleneck(PyramidEncoder(), StyleGenerator(), **names)
        >>> concepts, logits = model(torch.zeros(1, 3, 32, 32), corrections={"dots": 1})
        >>> concepts.tolist(), logits.shape
        ([[0.5, 1.0]], torch.Size([1, 3]))
    """

    def __init__(
        self,
        encoder: nn.Module,
        generator: nn.Module,
        *,
        concepts: Sequence[str],
        classes: Sequence[str],
        latent_shape: tuple[int, int] | None = None,
        learning_rate: float = 0.05,
        concept_weight: float = 5.0,
        ridge: float = 0.01,
        augment: Augment | None = None,
        batch_fn: BatchFn | None = None,
    ) -> None:
        super().__init__()
        self.concepts = _checked_names("concepts", concepts, fewest=1)
        self.classes = _checked_names("classes", classes, fewest=2)
        self.latent_shape = _latent_shape(generator, latent_shape)
        self.save_hyperparameters(ignore=["encoder", "generator", "augment", "batch_fn"], logger=False)
        self.hparams.update(concepts=self.concepts, classes=self.classes, latent_shape=self.latent_shape)
        self.encoder = encoder.requires_grad_(False)
        self.generator = generator.requires_grad_(False)
        self.head = LayerwiseHead(
            self.latent_shape,
            concepts=len(self.concepts),
            classes=len(self.classes),
            skipped=getattr(generator, "sketch_layers", 0),
        )
        self.learning_rate = learning_rate
        self.concept_weight = concept_weight
        self.ridge = ridge
        self.augment = augment
        self.batch_fn = batch_fn

    def forward(self, images: Tensor, corrections: Mapping[str, float | Tensor] | None = None) -> Prediction:
        """Predict concepts and classes.

        Args:
            images: ``(images, channels, H, W)`` in [-1, 1].
            corrections: Values in [0, 1] that replace predicted concepts, by name: one for all images, or one for
                each, with NaN to keep the prediction.
        """
        concepts = self.head(self.encode(images)).sigmoid()
        for name, value in (corrections or {}).items():
            given = _correction(name, value, like=concepts[:, 0])
            column = torch.arange(len(self.concepts), device=concepts.device) == self.index(name)
            concepts = torch.where(column & ~given.isnan(), given, concepts)
        return Prediction(concepts, self.head.classify(concepts))

    def encode(self, images: Tensor) -> Tensor:
        """The images' latents, ``(images, styles, latent_size)``."""
        latents = self.encoder.eval()(images)
        if not isinstance(latents, Tensor) or latents.shape[1:] != self.latent_shape:
            got = tuple(latents.shape[1:]) if isinstance(latents, Tensor) else f"a {type(latents).__name__}"
            raise ConfigurationError(f"The encoder must return latents of shape {self.latent_shape}; got {got}.")
        return latents

    @torch.no_grad()
    def ground(self, images: Tensor, concept: str, options: GroundingOptions | None = None) -> Grounding:
        """Show where a concept is read from. Where it is predicted absent, show where it would appear.

        A concept that fails `check_masks` gets empty masks.
        """
        found = self.ground_latents(self.encode(images), concept, options)
        return found.withheld() if self.check_masks(concept, options).fails else found

    def check_masks(self, concept: str, options: GroundingOptions | None = None) -> MaskCheck:
        """Try on training latents whether an edit inside a concept's masks moves that concept, and little else."""
        self._check_trained()
        return check_masks(self.encoder, self.generator, self.head, self.index(concept), options or GroundingOptions())

    @torch.no_grad()
    def ground_latents(self, latents: Tensor, concept: str, options: GroundingOptions | None = None) -> Grounding:
        """`ground`, for images that are already encoded, and without the check."""
        index = self.index(concept)
        self._check_trained()
        signs = torch.where(self.head(latents)[:, index] >= 0, 1, -1)
        return ground(self.generator, latents, signs[:, None, None] * self.head.directions()[index], options)

    def layer_shares(self) -> Tensor:
        """Each layer's share of each concept, ``(concepts, styles)``, from coarse to fine. Rows sum to 1."""
        return self.head.layer_shares()

    def index(self, concept: str) -> int:
        """A concept's column."""
        if concept not in self.concepts:
            raise unknown_name("concept", concept, self.concepts)
        return self.concepts.index(concept)

    def read(self, batch: Any, batch_fn: BatchFn | None = None) -> ConceptBatch:
        """Check a batch against this model's concepts and classes."""
        return read_batch(batch, batch_fn or self.batch_fn, concepts=len(self.concepts), classes=len(self.classes))

    def on_fit_start(self) -> None:
        self.train()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self._step(batch, "train")
        squared_lengths = self.head.weights().square().sum((1, 2))
        return loss + self.ridge * squared_lengths.mean()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._step(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Prediction:
        return self(read_images(batch, self.batch_fn))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return annealed_adam(self.head.parameters(), self.learning_rate, self.trainer)

    def _check_trained(self) -> None:
        if not self.head.remembered:
            raise ConfigurationError("The bottleneck has no directions yet. Fit it, or load a checkpoint.")

    def _step(self, batch: Any, stage: str) -> Tensor:
        images, concepts, labels, _ = self.read(batch)
        if stage == "train":
            latents = self.encode(augmented(images, self.augment))
            self.head.remember(latents)
        else:
            latents = self.encode(images)
        logits = self.head(latents)
        losses = {
            f"{stage}/concept_loss": concept_loss(logits, concepts),
            f"{stage}/label_loss": label_loss(self.head.classify(logits.sigmoid()), labels),
        }
        self.log_dict(losses, batch_size=len(images), sync_dist=stage != "train")
        return losses[f"{stage}/label_loss"] + self.concept_weight * losses[f"{stage}/concept_loss"]


def concept_loss(logits: Tensor, concepts: Tensor) -> Tensor:
    """The mean binary cross-entropy of the labels that are not NaN; 0 if there are none."""
    known = ~concepts.isnan()
    losses = functional.binary_cross_entropy_with_logits(logits.float(), concepts.nan_to_num(0), reduction="none")
    return (losses * known).sum() / known.sum().clamp_min(1)


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy of the labels that are not negative; 0 if there are none."""
    total = functional.cross_entropy(logits.float(), labels.clamp_min(-1), ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp_min(1)


def _checked_names(option: str, names: Sequence[str], fewest: int) -> list[str]:
    if isinstance(names, str | int) or len(names) < fewest:
        raise ConfigurationError(f"{option} must be a list of at least {fewest} names; got {names!r}.")
    texts = [str(name) for name in names]
    if twins := repeated(texts):
        raise ConfigurationError(f"{option} must differ from each other; {listing(twins)} came more than once.")
    return texts


def _latent_shape(generator: Any, given: tuple[int, int] | None) -> tuple[int, int]:
    if given is None and not (hasattr(generator, "styles") and hasattr(generator, "latent_size")):
        raise ConfigurationError(f"Pass latent_shape=(styles, latent_size); {type(generator).__name__} does not say.")
    styles, latent_size = given or (generator.styles, generator.latent_size)
    return int(styles), int(latent_size)


def _correction(name: str, value: float | Tensor, *, like: Tensor) -> Tensor:
    """Check a user's correction of one concept, and give it as a column."""
    given = torch.as_tensor(value, dtype=like.dtype, device=like.device).reshape(-1, 1)
    if len(given) not in (1, len(like)) or ((given < 0) | (given > 1)).any():
        raise ConfigurationError(f"The correction of {name!r} must be 1 or {len(like)} values in [0, 1]; got {value}.")
    return given
