"""The method from start to end: discover concepts, intervene on them, fit the graph, and check it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.causal.covering import count_losses
from hint_lightning.causal.discovery import discover
from hint_lightning.causal.effects import arrow_strengths, distance, effect
from hint_lightning.causal.gallery import ShownImages
from hint_lightning.causal.graph import CausalGraph
from hint_lightning.causal.interventions import Laboratory
from hint_lightning.causal.layer import LayerConcepts, scale_maps
from hint_lightning.causal.losses import deep_loss
from hint_lightning.causal.naming import KnownConcepts, name_concepts, unnamed
from hint_lightning.causal.network import SplicedNetwork, batches
from hint_lightning.causal.options import CausalOptions
from hint_lightning.causal.result import CausalResult, low_agreement_note
from hint_lightning.causal.sample import Sample, SampleKeeper
from hint_lightning.causal.sites import Site, find_sites
from hint_lightning.causal.tables import fit_graph, fit_thresholds
from hint_lightning.concepts.finding import find_class_names
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.isolation import isolated
from hint_lightning.core.options import from_keywords
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, MissingPartError, read_inputs, split_batch, split_inputs
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import checked_slots, refuse_rival_labels, unlabelled_notes
from hint_lightning.data.run_pass import Findings, Observer, run_pass
from hint_lightning.model.hooks import find_modules, plain_name
from hint_lightning.model.layout.axes import as_pictures, is_picture
from hint_lightning.model.layout.layouts import folded
from hint_lightning.model.maps import layer_features
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.reader import StepReader

_MAPPED_IMAGES = 256
_LARGE_GAP = 0.25
_MAP_SIDE = 32


def explain_causes(
    model: nn.Module,
    loader: Iterable[Any],
    *,
    names_from: Mapping[str, KnownConcepts] | None = None,
    progress: bool = True,
    **options: Any,
) -> CausalResult:
    """Discover concepts in a classifier and measure their causal effects on its prediction, without a Trainer.

    The model and the global random generators are left as they were.

    Args:
        model: Any classifier, on any device.
        loader: Batches of images and labels.
        names_from: Known concepts by layer, such as the result of `explain`, to name the discovered ones after.
        progress: Show progress bars.
        **options: See `CausalOptions`.

    Example:
        >>> from hint_lightning.synthetic.patches import Patches, WiredPatchNet
        >>> loader = torch.utils.data.DataLoader(Patches.generate(128), 64)
        >>> result = explain_causes(WiredPatchNet(), loader, layers="parts", n_concepts=None, trials=512)
        >>> result.ranking[0].concept  # the one neuron that this network's output is wired to
        ('parts', 0)
    """
    settings = from_keywords(CausalOptions, options)
    find_modules(model, settings.named_layers)
    if not isinstance(names_from, Mapping | None):
        raise ConfigurationError(
            f"names_from must map layers to HINT results, as explain(...) and history[-1] do; got {names_from!r}."
        )
    feed = Feed.alone(loader, lambda batch: len(split_batch(batch, settings.batch_fn)))
    observer = CausalObserver(Network(model), settings, feed, progress=progress, required_layers=names_from)
    result = run_pass(observer, loader)[0]["result"]
    with isolated():
        return observer.named(result, names_from or {})


class CausalObserver(Observer):
    """Keeps the chosen images of a pass, and then runs the whole method on them.

    Args:
        network: The user's model.
        options: The user's options.
        feed: Follows the pass.
        step: Reads the Trainer's steps, if there are any. The weights are then copied at the first batch.
        progress: Show progress bars.
        required_layers: Layers of which at least one must be analysed.
    """

    def __init__(
        self,
        network: Network,
        options: CausalOptions,
        feed: Feed,
        step: StepReader | None = None,
        *,
        progress: bool,
        required_layers: Collection[str] | None = None,
    ) -> None:
        self._follower = Follower(network.with_logits_fn(options.logits_fn), step, options.request)
        self._options = options
        names = find_class_names(feed.loader, network.model)
        self._keeper = SampleKeeper(feed, options, names)
        self._classes = len(names or ())
        self._is_in_trainer = step is not None
        self._progress = progress
        self._required_layers = required_layers
        self._network: Network | None = None

    def check(self, batch: Any) -> None:
        read = self._read(batch)
        if self._network is None and len(read):
            self._network = self._checked(batch, read)

    def check_training_batch(self, batch: Any) -> None:
        with suppress(MissingPartError):
            self._checked(batch, split_batch(batch, self._options.batch_fn))

    def add(self, batch: Any) -> None:
        read = self._read(batch)
        if not len(read):
            return
        if self._network is None:
            network = self._checked(batch, read)
            self._network = network.with_present_weights() if self._is_in_trainer else network
        for part in self._follower.read(batch, [read]):
            self._keeper.add(part)

    def forget_weights(self) -> None:
        """Free the copy of the weights, as training goes on. The images still serve if no other pass follows."""
        if self._network is not None:
            self._network = self._network.with_weights(None)

    def finish(self, ranks: Ranks) -> Findings:
        sample = self._keeper.gather(ranks)
        network = self._network or self._checked(sample.images, read_inputs(sample.images))  # a rank without a batch
        if self._is_in_trainer:
            network = network.with_present_weights()
        # Every rank does the work. One that only waited could exceed the process group's timeout and end the training.
        with network.observing(), torch.no_grad():
            result = self._analyse(network, sample)
        result = ranks.gather(result if ranks.rank == 0 else None)[0] or result
        return {"result": replace(result, call=network.call)}, [*self._follower.closing_notes(), *result.notes]

    def named(self, result: CausalResult, known: Mapping[str, KnownConcepts]) -> CausalResult:
        """Name the concepts of what `finish` gave after the known concepts of their layers."""
        by_layer = {plain_name(layer): concepts for layer, concepts in known.items()}
        layers = dict(result.layers)
        for layer in layers.keys() & by_layer.keys():
            names, overlaps = self._study.names(layers[layer], by_layer[layer])
            layers[layer] = replace(layers[layer], names=tuple(names), overlaps=overlaps)
        return replace(result, layers=layers)

    def _read(self, batch: Any) -> Batch:
        labelled = self._follower.labelled(batch)
        read = split_batch(labelled, self._options.batch_fn)
        if self._network is None and len(read) and self._options.batch_fn is None:
            refuse_rival_labels(labelled, self._classes or max(2, int(read.labels.max()) + 1))
        return read

    def _checked(self, batch: Any, read: Batch) -> Network:
        self._follower.begin(batch, [read])
        images = split_inputs(self._follower.example)[0]
        sites, _, _ = find_sites(self._follower.network, images, self._options, self._classes)
        if self._required_layers is not None:
            _check_shared_layer(self._required_layers, sites)
        return self._follower.network

    def _analyse(self, network: Network, sample: Sample) -> CausalResult:
        options = self._options
        sites, network, notes = find_sites(network, sample.images, options, len(sample.classes or ()))
        original = SplicedNetwork(network)
        logits = torch.cat([original.run(sample.images[part]).logits for part in batches(_everything(sample))])
        if broken := int((~logits.isfinite()).any(dim=1).sum()):
            raise FloatingPointError(f"The logits are NaN or infinite for {broken} of {len(logits)} images.")
        slots = checked_slots(sample.labels, logits.shape[1])
        generator = torch.Generator().manual_seed(options.seed)
        fitted = ~sample.held_out
        images = sample.images[fitted]
        spliced = discover(original, sites, images, logits[fitted], options, generator, progress=self._progress)
        logits = logits.cpu()
        labels = torch.where(slots[:, 0] >= 0, slots[:, 0], logits.argmax(dim=1))
        self._study = _Study(Laboratory(spliced, sample.images, progress=self._progress), sample)
        result = self._study.result(logits, labels, options.trials, generator)
        notes += unlabelled_notes(int((slots[:, 0] < 0).sum()), len(slots), "count as their predicted class")
        if not is_picture(sites[0].layout.inputs):
            notes.append("The inputs are signals or volumes, so no concept is drawn. concept_maps gives their maps.")
        result = replace(result, trusted=result.agreement >= options.min_agreement)
        return replace(result, notes=(*notes, *_cautions(result, logits, slots)))


class _Study:
    """Everything that follows once the autoencoders are trained."""

    def __init__(self, lab: Laboratory, sample: Sample) -> None:
        self.lab = lab
        self.sample = sample
        everything = _everything(sample)
        self.fitted = everything[~sample.held_out]
        self.held_out = everything[sample.held_out]
        self.untouched = self.lab.run(everything)
        strengths = self.untouched.strengths
        self.thresholds = {layer: fit_thresholds(values[self.fitted]) for layer, values in strengths.items()}
        self.pictured = ShownImages.choose(self.held_out, self.untouched.predictions, strengths)
        # Peaks and names come from a spread of the images, and from the strongest ones, lest a rare concept be missed.
        self.mapped = torch.cat([self.pictured.kept, everything[:: -(-len(everything) // _MAPPED_IMAGES)]])
        self.maps = self.lab.maps(self.mapped)
        self.held_out_maps = self.lab.maps(self.held_out)

    def result(self, original: Tensor, labels: Tensor, trials: int, generator: torch.Generator) -> CausalResult:
        classes = original.shape[1]
        names = self.sample.classes or []
        graph = fit_graph(self.lab.random_trials(self.fitted, labels, self.thresholds, trials, generator), classes)
        logits = self.untouched.logits[self.held_out]
        original = original[self.held_out]
        return CausalResult(
            graph=graph,
            layers={site.layer: self._layer(site, graph, original.argmax(dim=1)) for site in self.lab.sites},
            classes=tuple(names if len(names) == classes else map(str, range(classes))),
            agreement=float((logits.argmax(dim=1) == original.argmax(dim=1)).double().mean()),
            divergence=float(deep_loss(logits, original)),
            images=len(labels),
            held_out=len(self.held_out),
            image_shape=tuple(self.sample.images.shape[1:]),
            thumbnails=self._thumbnails(),
        )

    def _thumbnails(self) -> Tensor:
        images = self.sample.images
        layouts = [site.layout for site in self.lab.sites]
        is_drawn = all(layout.is_drawn for layout in layouts)
        return self.pictured.thumbnails(as_pictures(images, layouts[0].inputs) if is_drawn else images.flatten(1))

    def _layer(self, site: Site, graph: CausalGraph, original: Tensor) -> LayerConcepts:
        """``original`` holds the original network's predictions for the held-out images."""
        layer = site.layer
        coder = self.lab.network.coders[site]
        concepts = [(layer, index) for index in range(site.concepts)]
        high = self.untouched.strengths[layer] > self.thresholds[layer]
        peaks = _typical_peaks(self.maps[layer], high[self.mapped])
        maps = scale_maps(self.maps[layer], peaks)
        names, overlaps = unnamed(maps)
        effects = torch.stack([effect(graph, concept) for concept in concepts])
        levels = torch.stack([graph.probability(concept) for concept in concepts])
        measured, flips = self.lab.zero_each(self.held_out, layer, self.untouched.predictions[self.held_out])
        examples = self.pictured.examples(layer)
        strongest = self.maps[layer].transpose(0, 1).take_along_dim(examples[..., None, None], dim=1)
        return LayerConcepts(
            site=site,
            weights={key: tensor.cpu() for key, tensor in coder.state_dict().items()},
            names=tuple(names),
            overlaps=overlaps,
            thresholds=self.thresholds[layer],
            peaks=peaks,
            frequencies=high.float().mean(dim=0),
            effects=effects.float(),
            expected=(levels * distance(effects)).sum(dim=1).float(),
            predicted=effects[:, 0].float(),
            measured=measured,
            flips=flips.float().mean(dim=1),
            arrows=arrow_strengths(graph, layer).float(),
            examples=examples,
            example_maps=_as_shown(strongest / strongest.amax(dim=(2, 3), keepdim=True), site),
            shown_maps=_as_shown(maps[: len(self.pictured.shown)].transpose(0, 1), site),
            coverings=self._coverings(site, peaks, flips, original),
        )

    def _coverings(self, site: Site, peaks: Tensor, flips: Tensor, original: Tensor) -> Tensor:
        """Try each concept's mask on the held-out images for which both networks predict the same."""
        agrees = self.untouched.predictions[self.held_out] == original
        network = SplicedNetwork(self.lab.network.original)
        maps = scale_maps(self.held_out_maps[site.layer], peaks)[agrees]
        images = self.sample.images[self.held_out[agrees]]
        classes = self.untouched.logits.shape[1]
        counts = [
            count_losses(network, site, images, maps[:, index], original[agrees], own[agrees], classes)
            for index, own in enumerate(flips)
        ]
        return torch.stack(counts)

    def names(self, layer: LayerConcepts, known: KnownConcepts) -> tuple[list[str | None], Tensor]:
        """Give each of a layer's concepts the name of the known one that it overlaps most, and that overlap."""
        site = layer.site
        spread = slice(len(self.pictured.kept), None)
        maps = scale_maps(self.maps[site.layer][spread], layer.peaks, clip=True)
        if self.sample.images.ndim < 3 and not site.layout.inputs:
            return unnamed(maps)
        images = self.sample.images[self.mapped[spread]]
        features = layer_features(self.lab.network.original, images, site.layer, site.layout)
        return name_concepts(maps, known, map(folded, features))


def _check_shared_layer(names_from: Collection[str], sites: list[Site]) -> None:
    layers = [site.layer for site in sites]
    if not set(layers) & set(map(plain_name, names_from)):
        raise ConfigurationError(
            f"names_from has none of the analysed layers ({listing(layers)}); it has {listing(names_from) or 'none'}."
        )


def _everything(sample: Sample) -> Tensor:
    return torch.arange(len(sample.images), device="cpu")


def _as_shown(maps: Tensor, site: Site) -> Tensor:
    """Turn maps in [0, 1] into bytes that lie evenly on the thumbnails."""
    maps = maps.nan_to_num(0)
    if site.layout.is_drawn and len(site.grid) == 2:
        maps = site.layout.geometry.upright(maps, _MAP_SIDE)
    return (maps * 255).round().byte()


def _typical_peaks(maps: Tensor, high: Tensor) -> Tensor:
    """The median of each concept's highest values, over the images where it is high."""
    peaks = maps.amax(dim=(2, 3)).masked_fill(~high, torch.nan).nanmedian(dim=0).values
    return torch.where(peaks > 0, peaks, 1.0)


def _cautions(result: CausalResult, logits: Tensor, slots: Tensor) -> Iterator[str]:
    if not result.trusted:
        yield low_agreement_note(result.agreement)
    if len(logits.argmax(dim=1).unique()) == 1:
        yield "The network predicts one class for every image, so agreement and causal effects say little."
    if slots.shape[1] > 1:
        yield "Some images have several labels. The causal graph takes the first, and explains the largest logit."
    worst = max(result.ranking, key=lambda entry: entry.gap)
    if worst.gap > _LARGE_GAP:
        yield (
            f"The causal graph misjudges the effect of zeroing concept {worst.concept} by {worst.gap:.2f}: two levels "
            f"describe it poorly. Go by the measured effects."
        )
