"""The min-entropy latent model as a LightningModule."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError, check_count, describe, unknown_name
from hint_lightning.data.batches import BatchFn
from hint_lightning.min_entropy.batches import RegionBatch
from hint_lightning.min_entropy.boxes import stack_proposals
from hint_lightning.min_entropy.cache import cached
from hint_lightning.min_entropy.head import RegionHead
from hint_lightning.min_entropy.losses import global_loss
from hint_lightning.min_entropy.proposals import GridProposals, Proposals
from hint_lightning.min_entropy.scores import RegionExplanation, RegionScores
from hint_lightning.model.network import Network

Boxes = Tensor | Sequence[Tensor] | None

_DECAY_IN_AN_EPOCH = 160
_FEWEST_STEPS = 10  # with more decay than these get, the largest box wins
_LEAST_DECAY = 0.01
_LARGEST_SHRINKING = 0.25  # of a weight, in one step


class MinEntropyClassifier(LightningModule):
    """A classifier that learns from image labels alone which regions decide (Wan et al., CVPR 2018).

    Labels are class indices or multi-hot. An all-zero row means that every class is absent, and a negative index
    that the image is to be skipped. A checkpoint holds every option but ``backbone``, ``proposals`` and ``batch_fn``.

    Args:
        backbone: Turns images into a feature map, ``(images, channels, h, w)``, or a list that ends with one.
        classes: The class names in label order, or their number.
        proposals: Finds boxes for batches that bring none; `GridProposals` by default. Others are cached.
        channels: The feature map's; by default, found by running the backbone on a blank RGB image.
        local_weight: The weight of each localization head's loss beside the global loss.
        learning_rate: The head's learning rate, for AdamW with cosine decay.
        backbone_learning_rate: The backbone's. The default suits a pretrained one; 0 freezes it, in eval mode.
        batch_fn: Turns an unusual batch into ``(images, labels)`` or a dict like those of `RegionDataset`.
        **head_options: Those of `RegionHead`.

    Example:
        >>> model = MinEntropyClassifier(nn.Conv2d(3, 8, 4, stride=4), ["cat", "dog"])
        >>> images = torch.rand(4, 3, 32, 32)
        >>> model(images).shape
        torch.Size([4, 2])
        >>> round(float(model.explain(images, "dog")[0].shares.sum()), 3)
        1.0
    """

    def __init__(
        self,
        backbone: nn.Module,
        classes: int | Sequence[str],
        *,
        proposals: Proposals | None = None,
        channels: int | None = None,
        local_weight: float = 0.1,
        learning_rate: float = 5e-3,
        backbone_learning_rate: float = 1e-4,
        batch_fn: BatchFn | None = None,
        **head_options: Any,
    ) -> None:
        super().__init__()
        rates = {
            "local_weight": local_weight,
            "learning_rate": learning_rate,
            "backbone_learning_rate": backbone_learning_rate,
        }
        for option, value in rates.items():
            if not 0 <= value < math.inf:
                raise ConfigurationError(f"{option} must be finite and not negative; got {value!r}.")
        if not learning_rate and not backbone_learning_rate:
            raise ConfigurationError(
                "learning_rate and backbone_learning_rate are both 0, so nothing would be trained."
            )
        self.classes = _class_names(classes)
        self.backbone = backbone
        self.proposals = cached(proposals)
        self.batch_fn = batch_fn
        self.local_weight = local_weight
        self.learning_rate = learning_rate
        self.backbone_learning_rate = backbone_learning_rate
        if not local_weight:  # heads that never learn must not steer the discovery branch
            head_options["localizers"] = 0
        self.head = RegionHead(channels or _count_channels(backbone), len(self.classes), **head_options)
        # Plain values only, so that checkpoints load weights-only.
        rates = {option: float(value) for option, value in rates.items()}
        self.save_hyperparameters({"classes": self.classes, **rates, **self.head.options()}, logger=False)
        if not backbone_learning_rate:
            self.backbone.requires_grad_(False).eval()

    def forward(self, images: Tensor, proposals: Boxes = None) -> Tensor:
        """Give ``(images, classes)`` logits, whose sigmoid is each class's probability."""
        return self.regions(images, proposals).logits

    def regions(self, images: Tensor, proposals: Boxes = None) -> RegionScores:
        """Score every region of ``(images, channels, H, W)``, given each image's proposals or finding them."""
        if images.ndim != 4 or not len(images):
            raise ConfigurationError(f"images must have shape (images, channels, H, W); got {tuple(images.shape)}.")
        maps = _feature_map(self.backbone(images))
        if maps.shape[1] != self.head.channels:
            raise ConfigurationError(
                f"The backbone's output has shape {tuple(maps.shape)}, but the head was built for "
                f"{self.head.channels} channels, which come second."
            )
        return self.head(maps, self._boxes(images, proposals), images.shape[-2:])

    def explain(
        self, images: Tensor, label: int | str | None = None, *, proposals: Boxes = None
    ) -> list[RegionExplanation]:
        """Split a class's probability among each image's regions; by default, that of its most probable class."""
        if isinstance(label, str) and label in self.classes:
            label = self.classes.index(label)
        if isinstance(label, str) or (label is not None and not 0 <= label < len(self.classes)):
            raise unknown_name("class", label, self.classes)
        if label is not None:
            label = int(label)
        scores = self.observe(images, proposals)
        return [scores.explanation(image, label) for image in range(len(images))]

    def detect(self, images: Tensor, *, proposals: Boxes = None) -> list[dict[str, Tensor]]:
        """Give each image's ``boxes``, ``scores`` and ``labels`` after non-maximum suppression."""
        return self.observe(images, proposals).detections()

    def observe(self, images: Tensor, proposals: Boxes = None) -> RegionScores:
        """Run `regions` in eval mode, on the model's device, leaving no trace on the model."""
        network = Network(self)
        with network.observing(), torch.no_grad():
            return self.regions(network.to_model(images), proposals)

    def read(self, batch: Any) -> RegionBatch:
        """Find the images, labels, proposals and true boxes in a loader's batch."""
        read = RegionBatch.read(batch, len(self.classes), self.batch_fn)
        read.check_labels()
        return read

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._step(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Give the class probabilities, for a usual batch or for images alone."""
        if isinstance(batch, Tensor):
            return self(batch).sigmoid()
        read = self.read(batch)
        return self(read.images, read.proposals).sigmoid()

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches  # this also counts an epoch's batches
        groups = [
            {"params": self.head.parameters(), "lr": self.learning_rate, "weight_decay": self._head_decay()},
            {"params": self.backbone.parameters(), "lr": self.backbone_learning_rate},
        ]
        optimizer = torch.optim.AdamW([group for group in groups if group["lr"]])
        if not 0 < steps < math.inf:
            return optimizer
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not self.backbone_learning_rate:
            self.backbone.eval()
        return self

    def _head_decay(self) -> float:
        """Keep the head's weights small. Left to grow, they let the most telling part of an object win over the whole.

        The fewer images there are, the sooner that happens. So the decay adds up to the same in every epoch.
        """
        steps = self.trainer.num_training_batches / self.trainer.accumulate_grad_batches
        decay = max(_LEAST_DECAY, _DECAY_IN_AN_EPOCH / max(_FEWEST_STEPS, steps))
        return min(decay, _LARGEST_SHRINKING / self.learning_rate) if self.learning_rate else 0.0

    def _step(self, batch: Any, stage: str) -> Tensor:
        read = self.read(batch)
        scores = self.regions(read.images, read.proposals)
        losses = {
            "global_loss": global_loss(scores.logits[read.labelled], read.labels[read.labelled]),
            "local_loss": scores.local_loss(read.labels, read.labelled),
        }
        losses["loss"] = losses["global_loss"] + self.local_weight * losses["local_loss"]
        logged = {f"{stage}/{name}": value for name, value in losses.items()}
        self.log_dict(logged, batch_size=len(read.images), sync_dist=stage != "train")
        return losses["loss"]

    def _boxes(self, images: Tensor, proposals: Boxes) -> Tensor:
        """The proposals as one padded tensor. A grid is the same for all images, so it is made once."""
        if proposals is None:
            distinct = images[:1] if isinstance(self.proposals, GridProposals) else images
            proposals = [self.proposals(image) for image in distinct.detach()]
        elif len(proposals) != len(images):
            raise ConfigurationError(f"There are {len(images)} images, but proposals for {len(proposals)}.")
        return stack_proposals(proposals, images.shape[-2:], images.device).expand(len(images), -1, -1)


def _class_names(classes: int | Sequence[str]) -> list[str]:
    if isinstance(classes, Sequence) and not isinstance(classes, str):
        return [str(name) for name in classes]
    check_count("classes", classes)
    return [str(label) for label in range(int(classes))]


def _feature_map(output: Any) -> Tensor:
    maps = output[-1] if isinstance(output, list | tuple) else output
    if not isinstance(maps, Tensor) or maps.ndim != 4 or maps.shape[-2:] == (1, 1):
        found = f"shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
        raise ConfigurationError(
            f"The backbone must return a feature map, (images, channels, h, w); got {found}. Remove its pooling and "
            "classifier, as in timm.create_model(name, features_only=True)."
        )
    return maps


def _count_channels(backbone: nn.Module) -> int:
    try:
        network = Network(backbone)
        with network.observing(), torch.no_grad():
            output = network.output(torch.zeros(1, 3, 224, 224))
    except (RuntimeError, AssertionError) as error:
        raise ConfigurationError(
            f"The backbone failed on a blank 224x224 RGB image ({describe(error)}). Pass channels=, its output's."
        ) from error
    return _feature_map(output).shape[1]
