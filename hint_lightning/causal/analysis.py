"""The method from start to end: discover concepts, intervene on them, fit the graph, and check it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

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
from hint_lightning.causal.result import CausalResult
from hint_lightning.causal.sample import Sample, SampleKeeper
from hint_lightning.causal.sites import Site, find_sites, survey
from hint_lightning.causal.tables import fit_graph, fit_thresholds
from hint_lightning.core.errors import ConfigurationError, listing, warn
from hint_lightning.core.features import layer_features
from hint_lightning.core.feed import Feed
from hint_lightning.core.hooks import find_modules, plain_name
from hint_lightning.core.input_axes import as_pictures, is_picture
from hint_lightning.core.labels import checked_slots, unlabelled_notes
from hint_lightning.core.layouts import folded
from hint_lightning.core.options import from_keywords
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import observing

_MAPPED_IMAGES = 256
_LARGE_GAP = 0.25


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
    with observing(model):  # even starting a loader draws a random number
        keeper = SampleKeeper(Feed.alone(loader, settings.batch_fn), settings)
        for batch in loader:
            keeper.add(batch)
        sample = keeper.gather(Ranks())
        if names_from is not None:
            _check_shared_layer(names_from, find_sites(model, sample.images, settings, len(sample.classes or ())))
        result = analyse(model, sample, settings, names_from or {}, progress=progress)
    for note in result.notes:
        warn(note)
    return replace(result, logits_fn=settings.logits_fn)


@torch.no_grad()
def analyse(
    model: nn.Module, sample: Sample, options: CausalOptions, names_from: Mapping[str, KnownConcepts], *, progress: bool
) -> CausalResult:
    """Run the whole method on a sample. Call it inside `observing`."""
    sites, head = survey(model, sample.images, options, len(sample.classes or ()))
    original = SplicedNetwork(model, head.logits_fn)
    logits = torch.cat([original.run(sample.images[part]).logits for part in batches(_everything(sample))])
    if broken := int((~logits.isfinite()).any(dim=1).sum()):
        raise FloatingPointError(f"The logits are NaN or infinite for {broken} of {len(logits)} images.")
    slots = checked_slots(sample.labels, logits.shape[1])
    generator = torch.Generator().manual_seed(options.seed)
    fitted = ~sample.held_out
    network = discover(original, sites, sample.images[fitted], logits[fitted], options, generator, progress=progress)
    logits = logits.cpu()
    labels = torch.where(slots[:, 0] >= 0, slots[:, 0], logits.argmax(dim=1))
    study = _Study(Laboratory(network, sample.images, progress=progress), sample, names_from)
    result = study.result(logits, labels, options.trials, generator)
    notes = [*head.notes, *unlabelled_notes(int((slots[:, 0] < 0).sum()), len(slots), "count as their predicted class")]
    if not is_picture(sites[0].layout.inputs):
        notes.append("The inputs are signals or volumes, so no concept is drawn. concept_maps gives their maps.")
    return replace(result, notes=(*notes, *_cautions(result, logits, slots, options.min_agreement)))


class _Study:
    """Everything that follows once the autoencoders are trained."""

    def __init__(self, lab: Laboratory, sample: Sample, names_from: Mapping[str, KnownConcepts]) -> None:
        self.lab, self.sample = lab, sample
        self.names_from = {plain_name(layer): known for layer, known in names_from.items()}
        everything = _everything(sample)
        self.fitted, self.held_out = everything[~sample.held_out], everything[sample.held_out]
        self.untouched = self.lab.run(everything)
        strengths = self.untouched.strengths
        self.thresholds = {layer: fit_thresholds(values[self.fitted]) for layer, values in strengths.items()}
        self.pictured = ShownImages.choose(self.held_out, self.untouched.predictions, strengths)
        # Peaks and names come from a spread of the images, and from the strongest ones, lest a rare concept be missed.
        self.mapped = torch.cat([self.pictured.kept, everything[:: -(-len(everything) // _MAPPED_IMAGES)]])
        self.maps = self.lab.maps(self.mapped)

    def result(self, original: Tensor, labels: Tensor, trials: int, generator: torch.Generator) -> CausalResult:
        classes, names = original.shape[1], self.sample.classes or []
        graph = fit_graph(self.lab.random_trials(self.fitted, labels, self.thresholds, trials, generator), classes)
        logits, original = self.untouched.logits[self.held_out], original[self.held_out]
        return CausalResult(
            graph=graph,
            layers={site.layer: self._layer(site, graph) for site in self.lab.sites},
            classes=tuple(names if len(names) == classes else map(str, range(classes))),
            agreement=float((logits.argmax(dim=1) == original.argmax(dim=1)).double().mean()),
            divergence=float(deep_loss(logits, original)),
            images=len(labels),
            held_out=len(self.held_out),
            image_shape=tuple(self.sample.images.shape[1:]),
            thumbnails=self._thumbnails(),
        )

    def _thumbnails(self) -> Tensor:
        images, layouts = self.sample.images, [site.layout for site in self.lab.sites]
        is_drawn = all(layout.is_drawn for layout in layouts)
        return self.pictured.thumbnails(as_pictures(images, layouts[0].inputs) if is_drawn else images.flatten(1))

    def _layer(self, site: Site, graph: CausalGraph) -> LayerConcepts:
        layer, coder = site.layer, self.lab.network.coders[site]
        concepts = [(layer, index) for index in range(site.concepts)]
        high = self.untouched.strengths[layer] > self.thresholds[layer]
        peaks = _typical_peaks(self.maps[layer], high[self.mapped])
        maps = scale_maps(self.maps[layer], peaks)
        names, overlaps = self._names(site, maps[len(self.pictured.kept) :])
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
            flips=flips,
            arrows=arrow_strengths(graph, layer).float(),
            examples=examples,
            example_maps=_bytes(strongest / strongest.amax(dim=(2, 3), keepdim=True)),
            shown_maps=_bytes(maps[: len(self.pictured.shown)].transpose(0, 1)),
        )

    def _names(self, site: Site, maps: Tensor) -> tuple[list[str | None], Tensor]:
        if site.layer not in self.names_from or (self.sample.images.ndim < 3 and not site.layout.inputs):
            return unnamed(maps)
        network, images = self.lab.network, self.sample.images[self.mapped[len(self.pictured.kept) :]]
        features = layer_features(network.model, images, site.layer, site.layout, logits_fn=network.logits_fn)
        return name_concepts(maps, self.names_from[site.layer], map(folded, features))


def _check_shared_layer(names_from: Mapping[str, KnownConcepts], sites: list[Site]) -> None:
    layers = [site.layer for site in sites]
    if not set(layers) & set(map(plain_name, names_from)):
        raise ConfigurationError(
            f"names_from has none of the analysed layers ({listing(layers)}); it has {listing(names_from) or 'none'}."
        )


def _everything(sample: Sample) -> Tensor:
    return torch.arange(len(sample.images), device="cpu")


def _bytes(maps: Tensor) -> Tensor:
    return (maps.nan_to_num(0) * 255).round().byte()


def _typical_peaks(maps: Tensor, high: Tensor) -> Tensor:
    """The median of each concept's highest values, over the images where it is high."""
    peaks = maps.amax(dim=(2, 3)).masked_fill(~high, torch.nan).nanmedian(dim=0).values
    return torch.where(peaks > 0, peaks, 1.0)


def _cautions(result: CausalResult, logits: Tensor, slots: Tensor, min_agreement: float) -> Iterator[str]:
    if result.agreement < min_agreement:
        yield (
            f"The autoencoded network agrees with the original on only {result.agreement:.0%} of held-out images, "
            f"too few to trust its causal effects. Raise n_concepts, steps or max_images, or use fewer or later layers."
        )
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
