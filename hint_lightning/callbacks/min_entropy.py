"""The callback that watches a min-entropy classifier's regions."""

from pathlib import Path
from typing import cast

from lightning.pytorch import LightningModule

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.core.errors import ConfigurationError, StoreError, check_count
from hint_lightning.core.options import check_sampling
from hint_lightning.data.run_pass import Observer
from hint_lightning.data.selection import Selection
from hint_lightning.min_entropy.module import MinEntropyClassifier
from hint_lightning.min_entropy.observer import RegionObserver
from hint_lightning.min_entropy.result import RegionHistory, RegionResult
from hint_lightning.min_entropy.scores import check_share


class RegionEntropyCallback(ObservingCallback[RegionHistory]):
    """Logs, under ``min_entropy/``, which regions a `MinEntropyClassifier` decides by and how sure it is of them.

    The options from ``every_n_epochs`` on are those of `HintCallback`.

    Args:
        max_images: How many validation images to measure, spread over the set; None for all.
        examples: How many of them to draw.
        share: Count and draw the fewest regions that give this share of a class's score.
        seed: Chooses the images.

    Example:
        >>> from lightning.pytorch import Trainer
        >>> from torch.utils.data import DataLoader
        >>> from hint_lightning import RegionEntropyCallback
        >>> from hint_lightning.min_entropy import GridProposals, MinEntropyClassifier, collate_regions
        >>> from hint_lightning.synthetic.scenes import PatternScenes, scene_backbone
        >>> scenes, proposals = PatternScenes(8, size=24), GridProposals(scales=(0.4, 1.0), step=0.5)
        >>> model = MinEntropyClassifier(scene_backbone(8), scenes.classes, proposals=proposals, channels=8)
        >>> regions = RegionEntropyCallback(examples=2)
        >>> trainer = Trainer(callbacks=[regions], accelerator="cpu", logger=False, enable_progress_bar=False)
        >>> _ = trainer.validate(model, DataLoader(scenes, 8, collate_fn=collate_regions), verbose=False)  # or fit
        >>> result = regions.history[-1].result
        >>> result.chosen.shape  # for each image, the box that adds most to its class's score
        torch.Size([8, 4])
    """

    history_type = RegionHistory

    def __init__(
        self,
        *,
        max_images: int | None = 2048,
        examples: int = 8,
        share: float = 0.8,
        seed: int = 0,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
        show_images: str = "local",
    ) -> None:
        super().__init__(
            every_n_epochs=every_n_epochs,
            dirpath=dirpath,
            name=name,
            dataloader_idx=dataloader_idx,
            strict=strict,
            show_images=show_images,
        )
        check_sampling(max_images, seed)
        check_count("examples", examples)
        check_share(share)
        self.max_images = max_images
        self.examples = examples
        self.share = share
        self.seed = seed

    def identity(self) -> object:
        return self.max_images, self.examples, self.share, self.seed

    def check(self, module: LightningModule) -> None:
        if not isinstance(module, MinEntropyClassifier):
            raise ConfigurationError(
                f"RegionEntropyCallback watches a MinEntropyClassifier; got a {type(module).__name__}."
            )

    def observer(self, run: Run) -> Observer:
        return RegionObserver(
            cast(MinEntropyClassifier, run.module),
            run.feed,
            run.step,
            Selection(run.feed.total, self.max_images, self.seed),
            examples=self.examples,
            share=self.share,
            label=run.stamp().label,
            previous=self._previous(run) if run.trainer.is_global_zero else None,
        )

    def _previous(self, run: Run) -> RegionResult | None:
        """The last result of this kind of run; test images are not validation images."""
        for index, stamp in reversed(list(enumerate(self.history.stamps))):
            if not stamp.failure and (stamp.stage == "test") == run.trainer.testing:
                try:
                    return self.history[index].get("result")
                except StoreError:
                    return None
        return None
