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
    """Run HINT once, on the model's device, and leave the model as it was.

    Args:
        model: Any network.
        loader: Its labelled batches, in a fixed order.
        progress: Show a progress bar, and say which layers are analysed.
        **options: The analysis options of `HintCallback`, from ``layers`` to ``normalisation``.

    Returns:
        A `LayerResult` for each layer, by name.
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
        loader: Labelled batches; best, other images than those that chose the neurons.
        result: Names the layer and the neurons.
        concepts: By default, all of the result's that are defined.
        top: How many neurons to silence.
        by: ``"shapley"`` or ``"reliance"``: the ranking that they are taken from.
        fill: ``"zero"``, or ``"mean"`` for each neuron's mean over the result's images. Zero can lie outside a neuron's
            range and hurt every class, so the mean is the fairer test.
        controls: How many random sets of as many neurons to compare with.
        seed: Fixes those sets.
        batch_fn: As for `explain`.
        logits_fn: As for `explain`.
        progress: Show a progress bar.
    """
    check_count("top", top)
    check_count("controls", controls)
    names = result.concepts if concepts is None else [concepts] if isinstance(concepts, str) else concepts
    tally = AblationTally(result, names, top=top, controls=controls, seed=seed, by=by, fill=fill)
    classes, head, largest = len(result.hierarchy.classes), None, []
    with observing(model):
        for raw in tqdm(loader, desc="Ablation", unit="batch", disable=not progress):
            batch = read_batch(raw, batch_fn)
            inputs, labels = (
                inputs_to_model(batch.inputs, model),
                (class_slots if head else checked_slots)(batch.labels, classes),
            )
            head = head or find_head(model, inputs, logits_fn or result.logits_fn, classes)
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
