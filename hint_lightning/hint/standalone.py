"""HINT on any ``nn.Module``, without a Trainer."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm

from hint_lightning.core.batches import BatchFn, check_label_range, read_batch
from hint_lightning.core.errors import ConfigurationError, check_count, warn
from hint_lightning.core.feed import Feed
from hint_lightning.core.labels import checked_slots, class_slots, unlabelled_notes
from hint_lightning.core.logits import LogitsFn, inputs_to_model
from hint_lightning.core.options import from_keywords
from hint_lightning.core.outputs import Head, find_head
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import isolated, observing
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.hint.ablation import RANDOM_SETS, Ablation, AblationTally
from hint_lightning.hint.accumulator import Accumulator
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import check_names
from hint_lightning.hint.result import LayerResult
from hint_lightning.language.describer import describing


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
    settings, start = from_keywords(Options, options), time.perf_counter()
    check_names(model, settings)
    feed = Feed(loader, Ranks(), total=settings.count(loader))
    accumulator = Accumulator(model, settings, feed, on_plan=lambda plan: progress and tqdm.write(str(plan)))
    with isolated(), describing(settings.describer, progress=progress):
        for batch in tqdm(loader, desc="HINT", unit="batch", disable=not progress):
            accumulator.add(batch)
        results, notes = accumulator.finish(Ranks())
    notes = [*feed.notes, *notes]
    for note in notes:
        warn(note)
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
    names = result.concepts if concepts is None else [concepts] if isinstance(concepts, str) else concepts
    tally = AblationTally(result, names, top=top, controls=controls, seed=seed, by=by, fill=fill)
    classes, head, largest = len(result.hierarchy.classes), None, []
    with observing(model):
        for raw in tqdm(loader, desc="Ablation", unit="batch", disable=not progress):
            batch = read_batch(raw, batch_fn)
            inputs = inputs_to_model(batch.inputs, model)
            labels = (class_slots if head else checked_slots)(batch.labels, classes)
            if head is None:
                head = find_head(model, inputs, logits_fn or result.logits_fn, classes)
                _check_classifies(head, result)
            tally.update(model, inputs, labels.clamp_max(classes - 1), head.logits_fn)
            largest.append(labels.amax(1))
        highest = torch.cat(largest).tolist() if largest else []  # read at the end: no wait for each batch
        check_label_range(max(highest, default=0), classes)
        ablations = tally.ablations(Ranks())
    for note in (*(head.notes if head else ()), *unlabelled_notes(highest.count(-1), len(highest))):
        warn(note)
    return ablations


def _check_classifies(head: Head, result: LayerResult) -> None:
    """A result that was made without the model's logits need not be of its classes."""
    classes, scores = len(result.hierarchy.classes), result.image_scores
    is_apart = result.regions != "saliency" or (scores is not None and scores.truth is not None)
    if is_apart and max(2, head.outputs) != classes:
        raise ConfigurationError(
            f"ablate measures the model's accuracy, so it needs the model's own classes. The result has {classes} "
            f"classes, attributes or segments, and the model {head.outputs} outputs."
        )
