"""HINT on any ``nn.Module``, without a Trainer."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.core.options import from_keywords
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, BatchFn, check_label_range, read_batch
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import checked_slots, class_slots, unlabelled_notes
from hint_lightning.data.run_pass import Findings, NoImagesError, Observer, run_pass
from hint_lightning.hint.measures.ablation import RANDOM_SETS, Ablation, AblationTally
from hint_lightning.hint.pipeline.accumulator import Accumulator
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.plan import Planner
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.model.call import LogitsFn
from hint_lightning.model.head import Head
from hint_lightning.model.maps import network_for
from hint_lightning.model.network import Network
from hint_lightning.storage.snapshot import Snapshot, Stamp


def explain(model: nn.Module, loader: Iterable[Any], *, progress: bool = True, **options: Any) -> Snapshot[LayerResult]:
    """Measure which concepts a model's layers hold, and in which neurons, without a Trainer.

    The loader is read once, on the model's device, and the model is left as it was.

    Args:
        model: Any network.
        loader: Its batches in a fixed order, such as pairs of ``(images, channels, H, W)`` and ``(images,)`` labels.
        progress: Show a progress bar, and say which layers are analysed.
        **options: The analysis options of `HintCallback`, from ``layers`` to ``normalisation``.

    Returns:
        A snapshot, which maps each layer's name to its `LayerResult`.

    Example:
        >>> from hint_lightning import explain
        >>> from hint_lightning.synthetic import toy
        >>> snapshot = explain(toy.network(), toy.loader(), layers="colours", hierarchy=toy.HIERARCHY, progress=False)
        >>> snapshot["colours"]
        LayerResult('colours', 5 neurons, 6 concepts)
        >>> snapshot["colours"].top_neurons("blue", 1)
        [3]
    """
    start = time.perf_counter()
    planner = Planner(from_keywords(Options, options), tqdm.write if progress else None)
    planner.check_names(model)
    if planner.options.describer is not None:
        planner.options.describer.progress = progress
    feed = Feed.alone(loader, planner.options.count_images)
    accumulator = Accumulator(Network(model), planner, feed)
    results, notes = run_pass(accumulator, loader, title="HINT" if progress else None, notes=feed.notes)
    return Snapshot(results, Stamp(seconds=time.perf_counter() - start, notes=tuple(notes)))


def ablate(
    model: nn.Module,
    loader: Iterable[Any],
    result: LayerResult,
    concepts: str | Sequence[str] | None = None,
    *,
    top: int = 20,
    by: str = "shapley",
    fill: str = "zero",
    controls: int = RANDOM_SETS,
    seed: int = 0,
    batch_fn: BatchFn | None = None,
    logits_fn: LogitsFn | None = None,
    progress: bool = True,
) -> dict[str, Ablation]:
    """Replace each concept's top neurons in the real network, and measure the accuracy and the margin that are lost.

    It takes one pass over the loader, with one forward pass per concept and per control, and one more.

    Args:
        model: The model that ``result`` explains.
        loader: Labelled batches, preferably of other images than those that ``result`` was measured on.
        result: One layer's result, from which the top neurons are taken.
        concepts: The concepts to test. By default, all that have top neurons in ``result``.
        top: How many neurons to replace for each concept.
        by: ``"shapley"`` or ``"reliance"``: the ranking that they are taken from.
        fill: ``"zero"``, or ``"mean"`` for each neuron's mean over the result's images. Zero can lie outside a neuron's
            range and hurt every class, so the mean is the fairer test.
        controls: How many random sets of as many neurons to compare with.
        seed: Fixes those sets.
        batch_fn: As for `explain`.
        logits_fn: As for `explain`.
        progress: Show a progress bar.

    Returns:
        An `Ablation` for each concept, by name.

    Example:
        >>> from hint_lightning import ablate, explain
        >>> from hint_lightning.synthetic import toy
        >>> model, loader = toy.network(), toy.loader()
        >>> result = explain(model, loader, layers="colours", hierarchy=toy.HIERARCHY, progress=False)["colours"]
        >>> ablations = ablate(model, toy.loader(seed=1), result, ["blue", "warm"], top=1, progress=False)
        >>> ablations["blue"].neurons, ablations["blue"].lost  # without it, every blue image is misclassified
        ((3,), 1.0)
        >>> ablations["warm"].neurons, ablations["warm"].lost  # warm can be read from it, but nothing uses it
        ((4,), 0.0)
    """
    check_count("top", top)
    check_count("controls", controls)
    if concepts is None:
        concepts = result.concepts
    names = [concepts] if isinstance(concepts, str) else concepts
    tally = AblationTally(result, names, top=top, controls=controls, seed=seed, by=by, fill=fill)
    ablator = _Ablator(model, result, tally, batch_fn, logits_fn)
    return dict(run_pass(ablator, loader, title="Ablation" if progress else None)[0])


class _Ablator(Observer):
    def __init__(
        self,
        model: nn.Module,
        result: LayerResult,
        tally: AblationTally,
        batch_fn: BatchFn | None,
        logits_fn: LogitsFn | None,
    ) -> None:
        self._model = model
        self._result = result
        self._tally = tally
        self._batch_fn = batch_fn
        self._logits_fn = logits_fn
        self._classes = len(result.hierarchy.classes)
        self._network: Network | None = None
        self._notes: list[str] = []
        self._largest_labels: list[Tensor] = []

    def add(self, batch: Any) -> None:
        read = read_batch(batch, self._batch_fn)
        if not len(read):
            return
        if self._network is None:
            self._network = self._classifier(read)
        labels = class_slots(read.labels, self._classes)
        self._tally.update(self._network, read.inputs, labels.clamp_max(self._classes - 1))
        self._largest_labels.append(labels.amax(1))

    def finish(self, ranks: Ranks) -> Findings:
        if not self._largest_labels:
            raise NoImagesError
        largest = torch.cat(self._largest_labels).tolist()  # read at the end: no wait for each batch
        check_label_range(max(largest), self._classes)
        return self._tally.ablations(ranks), [*self._notes, *unlabelled_notes(largest.count(-1), len(largest))]

    def _classifier(self, batch: Batch) -> Network:
        checked_slots(batch.labels, self._classes)
        result = self._result
        network = network_for(self._model, batch.inputs, [result.layer], result.call, self._logits_fn)
        network = network.with_head(batch.inputs, self._classes)
        assert network.head is not None
        _check_classifies(network.head, result)
        self._notes += network.head.notes
        return network


def _check_classifies(head: Head, result: LayerResult) -> None:
    """A result that was made without the model's logits need not be of its classes."""
    classes = len(result.hierarchy.classes)
    scores = result.image_scores
    is_apart = result.regions != "saliency" or (scores is not None and scores.truth is not None)
    if is_apart and head.classes != classes:
        raise ConfigurationError(
            f"ablate measures the model's accuracy, so it needs the model's own classes. The result has {classes} "
            f"classes, attributes or segments, and the model {head.outputs} outputs."
        )
