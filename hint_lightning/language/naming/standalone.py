"""Name one layer's neurons, without a Trainer, labels or a classifier."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from hint_lightning.concepts import as_hierarchy
from hint_lightning.concepts.finding import find_class_names
from hint_lightning.core.devices import full_precision, statistics_device
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.options import check_sampling
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, BatchFn, converted, read_inputs
from hint_lightning.data.feed import Feed
from hint_lightning.data.groups import read_groups
from hint_lightning.data.run_pass import Findings, NoImagesError, Observer, run_pass
from hint_lightning.data.selection import Selection
from hint_lightning.data.signatures import SignatureTally
from hint_lightning.language import LanguageModel
from hint_lightning.language.describer import Describer
from hint_lightning.language.naming.evidence import NameTally
from hint_lightning.language.naming.fitting import fit_names, naming_notes
from hint_lightning.language.naming.neuron_name import NeuronName
from hint_lightning.language.normalisation import MeanAndStd
from hint_lightning.language.vocabulary import Vocabulary, read_vocabulary, with_everyday_terms
from hint_lightning.model.call import LogitsFn, check_access
from hint_lightning.model.hooks import find_modules, plain_name
from hint_lightning.model.layout.axes import position_axes
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.replay import Request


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
    layer = plain_name(layer)
    find_modules(model, [layer])
    terms = _default_terms(loader, model) if vocabulary is None else read_vocabulary(vocabulary)
    describer = Describer(language_model, normalisation)
    describer.progress = progress
    feed = Feed.alone(loader, lambda batch: len(read_inputs(batch, batch_fn)))
    namer = _Namer(
        follower=Follower(Network(model).with_logits_fn(logits_fn), None, Request([layer])),
        feed=feed,
        selection=Selection(feed.total, max_images, seed),
        layer=layer,
        layouts=layouts,
        batch_fn=batch_fn,
        describer=describer,
        terms=terms,
    )
    return dict(run_pass(namer, loader, title="Names" if progress else None)[0][layer])


@dataclass(kw_only=True)
class _Namer(Observer):
    follower: Follower
    feed: Feed
    selection: Selection
    layer: str
    layouts: Mapping[str, str] | None
    batch_fn: BatchFn | None
    describer: Describer
    terms: tuple[str, ...]
    _tally: NameTally | None = None
    _signatures: SignatureTally = field(default_factory=SignatureTally)

    def add(self, batch: Any) -> None:
        own = converted(batch, self.batch_fn)
        read = read_inputs(own)
        ordinals = self.selection.ordinals(self.feed.advance(len(read)))
        groups = read_groups([own, batch], len(read))
        rows = np.flatnonzero(ordinals >= 0)
        if not len(rows):
            return
        if self._tally is None:
            self._tally = self._begin(batch, read)
        chosen = read.take(rows)
        own_groups = None if groups is None else groups[rows]
        self._tally.add_images(chosen.images, self._layout.inputs, ordinals[rows], own_groups)
        positions = position_axes(chosen.images.shape, self._layout.inputs)
        self._signatures.add(chosen.images.to(self._device), positions, ordinals[rows])
        with self.follower.network.observing():
            features = self.follower.network.features(chosen.inputs, {self.layer: self._layout})[self.layer]
        self._tally.add_averages(self.layer, features.flatten(2).float().mean(2), ordinals[rows])

    def finish(self, ranks: Ranks) -> Findings:
        if self._tally is None:
            raise NoImagesError
        with full_precision(self._device):
            evidence = self._tally.evidence(self.terms, self._signatures.copies(ranks), ranks)
            neurons = range(evidence.averages[self.layer].shape[1])
            names = fit_names(evidence, self.layer, neurons, seed=self.selection.seed)
        return {self.layer: names}, [*self.describer.notes(), *naming_notes(evidence)]

    def close(self) -> None:
        self.describer.release()

    def _begin(self, batch: Any, read: Batch) -> NameTally:
        self.describer.check()
        self.follower.begin(batch, [read])
        trace = self.follower.traced(self.follower.network, self.layouts).trace
        assert trace is not None
        self._layout = trace[self.layer].layout
        self._device = statistics_device(self.follower.network.device)
        self.describer.learn_normalisation(read.images, self._layout.inputs, self.feed.loader)
        return NameTally(self.describer, [self.layer], self._device, self.selection.count)


def _default_terms(loader: Any, model: nn.Module) -> tuple[str, ...]:
    try:
        classes = find_class_names(loader, model)
    except ConfigurationError:  # no labels are read, so it does not matter which has which name
        classes = None
    return with_everyday_terms(as_hierarchy(None, classes).concepts if classes else ())
