"""Name one layer's neurons, without a Trainer, labels or a classifier."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from tqdm.auto import tqdm

from hint_lightning.concepts import as_hierarchy
from hint_lightning.core.batches import BatchFn, converted, read_inputs
from hint_lightning.core.devices import full_precision, statistics_device
from hint_lightning.core.errors import ConfigurationError, warn
from hint_lightning.core.features import read_layers
from hint_lightning.core.feed import Feed, class_names
from hint_lightning.core.groups import read_groups
from hint_lightning.core.hooks import find_modules, plain_name
from hint_lightning.core.logits import LogitsFn, inputs_to_model, pair_of
from hint_lightning.core.options import check_access, check_sampling
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import isolated, observing
from hint_lightning.core.selection import Selection
from hint_lightning.core.trace import trace
from hint_lightning.hint.name_evidence import NameTally
from hint_lightning.hint.names import NeuronName
from hint_lightning.hint.naming import fit_names, naming_notes
from hint_lightning.language import LanguageModel
from hint_lightning.language.describer import Describer, describing
from hint_lightning.language.normalisation import MeanAndStd
from hint_lightning.language.vocabulary import Vocabulary, read_vocabulary, with_everyday_terms


def name_neurons(
    model: nn.Module,
    loader: Iterable[Any],
    layer: str,
    vocabulary: Vocabulary = None,
    *,
    language_model: LanguageModel | str | Path | None = None,
    normalisation: MeanAndStd | None = None,
    max_images: int | None = 2048,
    seed: int = 0,
    batch_fn: BatchFn | None = None,
    logits_fn: LogitsFn | None = None,
    layouts: Mapping[str, str] | None = None,
    progress: bool = True,
) -> dict[int, NeuronName]:
    """Name each neuron of a layer with the short sum of terms that best predicts its average activation.

    The loader is read once, and the model is left as it was. It needs the extra ``language``.

    Args:
        model: Any network for images.
        loader: Its batches: ``(images, channels, H, W)`` tensors, alone or with labels, which are not used.
        layer: A dotted module name. A layer without positions, such as the logits, will do.
        vocabulary: A list of terms, or a text file with one on each line. By default, about 3,400 everyday terms and
            the data set's class names.
        language_model: A hub name, a folder or a `LanguageModel`; by default, SigLIP.
        normalisation: The ``(mean, std)`` that the images were normalised with, if their data set does not show it.
        max_images: How many images to use, spread over the loader; None for all.
        seed: Fixes which images those are, and which are held out.
        batch_fn: As for `explain`.
        logits_fn: As for `explain`.
        layouts: As for `explain`.
        progress: Show progress bars.

    Returns:
        A `NeuronName` for each neuron, by its channel index.

    Example:
        >>> from torch import nn
        >>> from hint_lightning import name_neurons
        >>> from hint_lightning.synthetic.colour_words import ColourWords, tinted_batches  # in place of SigLIP
        >>> model, terms = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False)), ["red", "green", "blue"]
        >>> _ = nn.init.dirac_(model[0].weight)  # each neuron copies one colour
        >>> names = name_neurons(model, tinted_batches(), "0", terms, language_model=ColourWords(), progress=False)
        >>> [name.text for name in names.values()]
        ['red', 'green', 'blue']
    """
    if not isinstance(layer, str):
        raise ConfigurationError(f"layer must be one layer's name; got {layer!r}.")
    check_sampling(max_images, seed, fewest=4)
    check_access(batch_fn, logits_fn, layouts)
    find_modules(model, [layer := plain_name(layer)])
    terms = _default_terms(loader) if vocabulary is None else read_vocabulary(vocabulary)
    describer, tally = Describer(language_model, normalisation), None
    feed = Feed.alone(loader, batch_fn, read=read_inputs)
    selection = Selection(feed.total, max_images, seed)
    with isolated(), describing(describer, progress=progress):
        describer.check()
        for raw in tqdm(loader, desc="Names", unit="batch", disable=not progress):
            batch = read_inputs(own := converted(raw, batch_fn))
            ordinals, groups = selection.ordinals(feed.advance(len(batch))), read_groups([own, raw], len(batch))
            if not len(rows := np.flatnonzero(ordinals >= 0)):
                continue
            chosen = batch.take(rows)
            inputs = inputs_to_model(chosen.inputs, model)
            if tally is None:
                traced = trace(model, pair_of(inputs), logits_fn=logits_fn, layouts=layouts, has_head=False)
                layout = traced[layer].layout
                device = statistics_device((inputs[0] if isinstance(inputs, tuple) else inputs).device)
                tally = NameTally([layer], device)
                describer.settle(batch.images, layout.inputs, loader)
            embeddings = describer.embed(chosen.images.to(device), layout.inputs, selection.count)
            tally.add_images(embeddings, ordinals[rows], None if groups is None else groups[rows])
            with observing(model):
                features = read_layers(model, inputs, {layer: layout}, logits_fn)[layer]
            tally.add_averages(layer, features.flatten(2).float().mean(2), ordinals[rows])
        if tally is None:
            raise ConfigurationError("The loader gave no images.")
        with full_precision(device):
            evidence = tally.evidence(describer, terms, Ranks())
            names = fit_names(evidence, layer, range(evidence.averages[layer].shape[1]), seed=seed)
        notes = [*describer.notes(), *naming_notes(evidence)]
    for note in notes:
        warn(note)
    return dict(names)


def _default_terms(loader: Any) -> tuple[str, ...]:
    classes = class_names(loader)
    return with_everyday_terms(as_hierarchy(None, classes).concepts if classes else ())
