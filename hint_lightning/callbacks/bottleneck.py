"""Watch a generative concept bottleneck's reconstructions, concepts and masks as it trains."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lightning.pytorch import LightningModule

from hint_lightning.bottleneck import (
    BottleneckHistory,
    ConceptBottleneck,
    EncoderTraining,
    GroundingOptions,
)
from hint_lightning.bottleneck.inspection import Inspectable, Inspection
from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.core.errors import ConfigurationError, check_count, unknown_name
from hint_lightning.core.options import check_sampling
from hint_lightning.data.batches import BatchFn
from hint_lightning.data.selection import Selection
from hint_lightning.model.call import check_access

_SHOWN_BY_DEFAULT = 12


class ConceptGroundingCallback(ObservingCallback[BottleneckHistory]):
    """Shows where in an image a concept bottleneck sees each concept, at every validation.

    It logs reconstructions, counterfactual strips, masks and scores under ``bottleneck/``.

    The module must be, or hold, a `ConceptBottleneck`. On an `EncoderTraining` it logs the reconstructions alone.
    The options from ``every_n_epochs`` on are those of `HintCallback`.

    Args:
        concepts: The concepts to draw; by default the first twelve. All of them are scored.
        examples: How many images to draw for each concept.
        grounding: How far the counterfactuals go, and the thresholds that turn them into masks.
        min_fidelity: Give no masks if the reconstructions explain less than this share of the variance between images.
        max_images: How many validation images to look at; None for all.
        seed: Fixes which images those are.
        batch_fn: Turns a batch into ``(images, concepts, labels, masks)``; by default, the model's own.

    Example:
        >>> from lightning.pytorch import Trainer
        >>> from torch.utils.data import DataLoader
        >>> from hint_lightning import ConceptGroundingCallback
        >>> from hint_lightning.bottleneck import ConceptBottleneck
        >>> from hint_lightning.synthetic import exact_generator as exact
        >>> encoder, generator = exact.ExactEncoder(), exact.ExactGenerator()
        >>> model = ConceptBottleneck(encoder, generator, concepts=exact.CONCEPTS, classes=exact.CLASSES)
        >>> grounding = ConceptGroundingCallback(examples=1)
        >>> trainer = Trainer(callbacks=[grounding], accelerator="cpu", logger=False, enable_progress_bar=False)
        >>> _ = trainer.validate(model, DataLoader(exact.exact_samples(32), 32), verbose=False)  # or fit
        >>> result = grounding.history[-1].result
        >>> round(result.fidelity, 2), result.trusted  # the reconstructions are good enough to trust the masks
        (1.0, True)
    """

    history_type = BottleneckHistory

    def __init__(
        self,
        *,
        concepts: Sequence[str] | None = None,
        examples: int = 4,
        grounding: GroundingOptions | None = None,
        min_fidelity: float = 0.8,
        max_images: int | None = 512,
        seed: int = 0,
        batch_fn: BatchFn | None = None,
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
        check_count("examples", examples)
        check_sampling(max_images, seed)
        check_access(batch_fn)
        if not 0 <= min_fidelity <= 1:
            raise ConfigurationError(f"min_fidelity must be from 0 to 1; got {min_fidelity!r}.")
        if not isinstance(grounding, GroundingOptions | None):
            raise ConfigurationError(f"grounding must be a GroundingOptions; got {grounding!r}.")
        self.concepts = [concepts] if isinstance(concepts, str) else concepts
        self.examples = examples
        self.grounding = grounding or GroundingOptions()
        self.min_fidelity = min_fidelity
        self.max_images = max_images
        self.seed = seed
        self.batch_fn = batch_fn

    def check(self, module: LightningModule) -> None:
        self._shown(_find_model(module))

    def observer(self, run: Run) -> Inspection:
        model = _find_model(run.module)
        return Inspection(
            model,
            run.feed,
            run.step,
            Selection(run.feed.total, self.max_images, self.seed),
            shown=self._shown(model),
            examples=self.examples,
            options=self.grounding,
            min_fidelity=self.min_fidelity,
            batch_fn=self.batch_fn,
        )

    def identity(self) -> object:
        percentile = self.grounding.percentile
        grounding = replace(  # checkpoints of the default options are keyed by the paper's two numbers
            self.grounding, percentile=95.0 if percentile is None else percentile, floor=self.grounding.floor or 5.0
        )
        return self.concepts, self.examples, grounding, self.min_fidelity, self.max_images, self.seed

    def _shown(self, model: Inspectable) -> Sequence[str]:
        if not isinstance(model, ConceptBottleneck):
            return ()
        for name in self.concepts or ():
            if name not in model.concepts:
                raise unknown_name("concept", name, model.concepts)
        return model.concepts[:_SHOWN_BY_DEFAULT] if self.concepts is None else self.concepts


def _find_model(module: LightningModule) -> Inspectable:
    for kind in (ConceptBottleneck, EncoderTraining):
        found = [part for part in module.modules() if isinstance(part, kind)]
        if len(found) == 1:
            return found[0]
    raise ConfigurationError(
        f"ConceptGroundingCallback needs a module that is, or holds, one ConceptBottleneck or EncoderTraining; "
        f"got {type(module).__name__}."
    )
