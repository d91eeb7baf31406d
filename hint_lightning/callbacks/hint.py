"""HINT in a Trainer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch.utils.data import DataLoader, Dataset

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.parts.probe_source import ProbeOptions
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.callbacks.parts.trainer import steps_taken
from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.options import from_arguments
from hint_lightning.hint import History, LayerResult, Targets
from hint_lightning.hint.history.profiles import first_profiled
from hint_lightning.hint.pipeline.accumulator import Accumulator
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.plan import Planner
from hint_lightning.hint.result.profile import Profile
from hint_lightning.language import LanguageModel
from hint_lightning.reporting import hint as reporting
from hint_lightning.reporting import hint_tables
from hint_lightning.reporting.report import Report, printable
from hint_lightning.storage.snapshot import Snapshot


class HintCallback(ObservingCallback[History]):
    """Measures which concepts a network's layers hold, and in which neurons, at every validation.

    Each validation adds a snapshot to `history`, and logs its scores and pictures under ``hint/``. The training
    itself stays bit-identical.

    Args:
        layers: Dotted module names; ``"name#1"`` is the second call of a module that runs several times. By default,
            every stage gets a verdict, and the last three the full analysis; or the three largest, if the model's
            output is not read.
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
        show_images: Where pictures that hold input pixels go: ``"local"`` for TensorBoard and the snapshots,
            ``"everywhere"`` for all loggers too, or ``"nowhere"``.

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
        show_images: str = "local",
    ) -> None:
        self.options = from_arguments(Options, locals())
        probe = ProbeOptions(
            data=probe_data,
            every_n_steps=every_n_steps,
            max_images=max_images,
            seed=seed,
            count_images=self.options.count_images,
            request=self.options.request if batch_fn is None and logits_fn is None else None,
        )
        super().__init__(
            every_n_epochs=every_n_epochs,
            dirpath=dirpath,
            name=name,
            dataloader_idx=dataloader_idx,
            strict=strict,
            show_images=show_images,
            probe=probe,
            baseline=baseline,
        )
        self._planner = Planner(self.options, _announce, is_probe_data=probe_data is not None)
        self._first_profile: Profile | None = None  # what layers are compared with, where there is no baseline
        self._layer_scalars: dict[str, float] = {}  # of the newest snapshot

    def identity(self) -> object:
        return self.options.identity()

    def check(self, module: LightningModule) -> None:
        self._planner.check_names(module)

    def observer(self, run: Run) -> Accumulator:
        if self.options.describer is not None:
            self.options.describer.progress = run.trainer.is_global_zero
        return Accumulator(run.network, self._planner, run.feed, run.step)

    def forget(self) -> None:
        super().forget()
        self._first_profile = None

    def conclude(self, run: Run) -> Snapshot[LayerResult]:
        run.finish()
        scalars = {}
        if run.trainer.is_global_zero:  # after a resume, it alone has the earlier snapshots
            with run.stopwatch.running(), self.failures.guarded("compare its layers"):
                snapshot = run.snapshot()
                scalars = reporting.layer_scalars(snapshot, self._start_for(snapshot))
        self._layer_scalars = run.ranks.gather(scalars)[0]
        return self.keep(run)

    def baseline_scalars(self, snapshot: Snapshot[LayerResult]) -> dict[str, float]:
        whole_layers = reporting.layer_scalars(snapshot, Profile.of(snapshot))
        return reporting.readability(snapshot) | whole_layers | reporting.headlines(whole_layers)

    def report(self, snapshot: Snapshot[LayerResult]) -> Report:
        return reporting.report(snapshot, self.history, self._layer_scalars)

    def summary(self, snapshot: Snapshot[LayerResult]) -> dict[str, float]:
        return reporting.summary(snapshot) | self._layer_scalars

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero or not self.history:
            return
        with self.failures.guarded("sum up the run"):
            print(f"\n{printable(self.history.summary())}")
            closing = Report(tables=hint_tables.closing_tables(self.history))
            self.publisher.publish(trainer, closing.dated(f"end of training, step {steps_taken(trainer)}"))

    def _start_for(self, snapshot: Snapshot[LayerResult]) -> Profile | None:
        """The profile that a new snapshot's similarity is measured against."""
        baseline = Profile.of(self.history.baseline)
        if baseline is not None:
            return baseline
        if self._first_profile is None:
            first = first_profiled(self.history)
            self._first_profile = first.profile if first else Profile.of(snapshot)
        return self._first_profile


def _announce(plan: str) -> None:
    rank_zero_info(plan)
