"""HINT in a Trainer."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from hint_lightning.callbacks.probing import WithProbeData
from hint_lightning.callbacks.run import Run
from hint_lightning.callbacks.trainer import forward_precision, validation_loader
from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.batches import MissingPartError
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.logits import Inputs, each_input, to_model
from hint_lightning.core.options import from_arguments
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.hint import History, LayerResult, Targets
from hint_lightning.hint.accumulator import Accumulator
from hint_lightning.hint.kinds import Data
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import Plan, check_names, make_plan
from hint_lightning.language import LanguageModel
from hint_lightning.reporting import hint as reporting
from hint_lightning.reporting import hint_tables
from hint_lightning.reporting.report import Report, tag_part


class HintCallback(WithProbeData[History]):
    """Measures which concepts a network's layers hold, and in which neurons, at every validation.

    Each validation adds a snapshot to `history`, and logs its scores and pictures under ``hint/``. The training
    itself stays bit-identical.

    Args:
        layers: Dotted module names; ``"name#1"`` is the second call of a module that runs several times. By default,
            the outputs of the last three stages, or of the three largest if the model's output is not read.
        hierarchy: A `ConceptHierarchy`, a mapping, a file, or a ready-made one's name. By default, WordNet's where
            the data set's classes are ImageNet ids, else one concept per class.
        concepts: A list of concepts, or ``"all"``. By default, about 32 from all depths of the hierarchy.
        saliency: ``"gradient"``, ``"gradient_x_input"``, ``"guided_backprop"``, ``"integrated_gradients"``,
            ``"smoothgrad"``, or ``f(model, images, labels, layer_module)`` returning a tensor like the layer's output.
        aggregation: How saliency is merged over neurons: ``"norm"``, ``"filter_norm"``, ``"max"``, ``"abs_max"``,
            ``"abs_sum"`` or ``"sum"``.
        threshold: The saliency, scaled from 0 to 1, from which a position counts as part of a responsible region.
        classifier: What finds a concept at each position, for masks and selectivity: ``"least_squares"``,
            ``"logistic"``, or a scikit-learn estimator.
        shapley: How Shapley values are defined: ``"variance"``, or ``"paper"`` for the paper's slower equation 2.
        permutations: The sampling effort for Shapley values. Four times as many halve the standard error.
        neurons: The neurons to analyse, as channel indices, for all layers or by layer. Regions still come from the
            whole layer.
        max_images: How many images to probe, spread over the loader; None for all. A quarter is held out.
        seed: Fixes every random choice.
        batch_fn: Takes a batch to ``(images, labels)``, optionally followed by boxes or masks. For a model with
            several inputs, ``images`` is a tuple of them, the images first.
        logits_fn: Takes ``(module, images)`` to class logits, where ``module(images)`` does not.
        layouts: Layouts by layer, such as ``{"blocks.3": "tokens:1"}``, in place of the inferred ones.
        ablation: Also set this many top neurons of each concept to zero, and measure the accuracy lost.
        targets: Your own kind of `Targets`, in place of class labels that saliency places.
        attributes: Names for the columns of the batch's ``"attributes"``: 1 for yes, 0 for no, -1 or NaN for unknown.
        segments: Names for the classes of a mask, which is the batch's label or its ``"segments"``, or of a detector's
            boxes. 255 and negative labels are ignored.
        regions: Where an image's concepts hold: ``"saliency"``, as in the paper; ``"image"``, at every position, which
            needs no head and no gradient; or ``"segments"``. None chooses, and prints its choice.
        names: Give each neuron a name in words, in every snapshot. It needs the extra ``language``, as do ``phrases``.
        vocabulary: The terms for names: a list, or a text file with one on each line. By default, about 3,400 everyday
            terms and the run's own concepts.
        phrases: Concepts by description, such as ``["striped", "a street at night"]``. A language model labels them.
        language_model: A hub name, a folder or a `LanguageModel`; by default, SigLIP.
        normalisation: The ``(mean, std)`` that the images were normalised with, for the language model, if their data
            set does not show it.
        probe_data: A labelled data set or loader to use after each training epoch, in place of validation.
        every_n_steps: Use ``probe_data`` after every n-th step, in place of ``every_n_epochs``.
        baseline: Also analyse the model as ``fit`` received it, on the first validation's images, as
            ``history.baseline``.
        every_n_epochs: Take a snapshot in every n-th epoch, or with 0 in none. ``validate`` and ``test`` always do.
        dirpath: The folder or URL for snapshots; by default, ``hint`` in the logger's folder.
        name: Tells two instances apart in tags and files. Without it, the second is "2".
        dataloader_idx: Which of several validation loaders to watch.
        strict: Raise on any failure, in place of a warning.

    Example:
        >>> from lightning.pytorch import Trainer
        >>> from hint_lightning import HintCallback
        >>> from hint_lightning.synthetic import toy
        >>> from hint_lightning.synthetic.classifier import ImageClassifier
        >>> hint = HintCallback(layers="net.colours", hierarchy={"warm": ["red", "yellow"], "cool": ["cyan", "blue"]})
        >>> trainer = Trainer(callbacks=[hint], accelerator="cpu", logger=False, enable_progress_bar=False)
        >>> _ = trainer.validate(ImageClassifier(4, net=toy.network()), toy.loader(), verbose=False)  # or fit
        >>> result = hint.history[-1]["net.colours"]
        >>> round(result.score("warm").readability, 2), result.top_neurons("warm", 1)
        (1.0, [4])
    """

    history_type = History
    _without_validation = " Give it labelled images of its own with probe_data=."

    def __init__(
        self,
        layers: str | list[str] | None = None,
        hierarchy: ConceptHierarchy | dict[str, Any] | str | Path | None = None,
        *,
        concepts: str | list[str] | None = None,
        saliency: str | Callable[..., Any] = "gradient_x_input",
        aggregation: str = "norm",
        threshold: float = 0.5,
        classifier: Any = "least_squares",
        shapley: str = "variance",
        permutations: int = 64,
        neurons: list[int] | dict[str, list[int]] | None = None,
        max_images: int | None = 2048,
        seed: int = 0,
        batch_fn: Callable[..., Any] | None = None,
        logits_fn: Callable[..., Any] | None = None,
        layouts: dict[str, str] | None = None,
        ablation: int | None = None,
        targets: Targets | None = None,
        attributes: list[str] | None = None,
        segments: list[str] | None = None,
        regions: str | None = None,
        names: bool = False,
        vocabulary: list[str] | str | Path | None = None,
        phrases: list[str] | None = None,
        language_model: LanguageModel | str | Path | None = None,
        normalisation: Sequence[Sequence[float] | float] | None = None,
        probe_data: Dataset | DataLoader | None = None,
        every_n_steps: int | None = None,
        baseline: bool = True,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
    ) -> None:
        super().__init__(
            every_n_epochs=every_n_epochs, dirpath=dirpath, name=name, dataloader_idx=dataloader_idx, strict=strict
        )
        self.options = from_arguments(Options, locals())
        if not isinstance(baseline, bool):
            raise ConfigurationError(f"baseline must be True or False; got {baseline!r}.")
        self.batch_fn, self.baseline = batch_fn, baseline
        self._take_probe_data(probe_data, every_n_steps)
        self._plan: Plan | None = None
        self._announced = ""
        self._classes: tuple[str, ...] = ()  # those of the last snapshot

    def identity(self) -> object:
        return self.options.identity()

    def check(self, module: LightningModule) -> None:
        self._plan = None
        check_names(module, self.options)

    def rehearse(self, run: Run, batch: Any) -> None:
        self.observer(run).settle(self.options.read(batch)[0][0])

    def rehearse_untested(self, trainer: Trainer, module: LightningModule, images: Tensor) -> None:
        self._plan_untested(trainer, module, images, None)

    def observer(self, run: Run, weights: dict[str, Tensor] | None = None) -> Accumulator:
        precision = forward_precision(run.trainer)
        if self.options.describer is not None:
            self.options.describer.progress = run.trainer.is_global_zero
        return Accumulator(
            run.module,
            self.options,
            run.feed,
            plan=self._plan,
            on_plan=self._adopt,
            precision=precision,
            weights=weights,
            is_apart=self.probe_data is not None,
        )

    def finish(self, run: Run) -> Mapping[str, Any]:
        results = super().finish(run)
        before, self._classes = self._classes, tuple(next(iter(results.values())).hierarchy.classes)
        if before and before != self._classes:
            run.notes.append(
                f"The classes changed from {listing(before, 4)} to {listing(self._classes, 4)}, so the concepts were "
                f"chosen anew. Scores from before epoch {run.trainer.current_epoch} are not comparable with later ones."
            )
        return results

    def release(self) -> None:
        super().release()
        if self.options.describer is not None:
            self.options.describer.release()

    def report(self, snapshot: Snapshot[LayerResult]) -> Report:
        return reporting.report(snapshot, self.history)

    def summary(self, snapshot: Snapshot[LayerResult]) -> dict[str, float]:
        return reporting.summary(snapshot)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        with self._guarded("sum up the run"):
            layers = self.history.layers
            tables = {f"{tag_part(layer)}/emergence": hint_tables.emergence(self.history, layer) for layer in layers}
            self.publish(trainer, Report(tables=tables).dated(f"end of training, step {trainer.global_step}"))
            for table in list(tables.values())[-1:]:
                print(f"\n{table.to_text()}")

    def _rehearse_on_training(self, trainer: Trainer, module: LightningModule, batch: Any) -> None:
        if self.options.attributes is None and self.options.segments is None and self.options.phrases is None:
            super()._rehearse_on_training(trainer, module, batch)
            return
        try:
            found = self.options.read(batch)[0][0]
        except MissingPartError:  # training batches may have a form of their own
            return
        labels = found.labels.round() if self.options.segments is None else found.labels  # they may be mixed up
        plan = self._plan_untested(trainer, module, found.inputs, labels)
        plan.chosen_targets(self.options).check(labels, len(plan.hierarchy.classes))

    def _plan_untested(self, trainer: Trainer, module: LightningModule, inputs: Inputs, labels: Tensor | None) -> Plan:
        data = Data.of(validation_loader(trainer, self.dataloader_idx), self.options, labels)
        with forward_precision(trainer)():
            return make_plan(module, each_input(inputs, lambda own: to_model(own[:2], module)), self.options, data)

    def _is_provisional(self, run: Run) -> bool:
        return run.feed.total is None and run.feed.places_seen() > (self.options.max_images or math.inf)

    def _baseline_scalars(self, snapshot: Snapshot[LayerResult]) -> dict[str, float]:
        return reporting.readability(snapshot)

    def _adopt(self, plan: Plan) -> None:
        if str(plan) != self._announced:
            rank_zero_info(str(plan))
        self._plan, self._announced = plan, str(plan)
