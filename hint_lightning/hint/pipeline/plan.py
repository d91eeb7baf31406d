"""Check the options against a real model and batch, and decide what to analyse."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.concepts.finding import find_class_names
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name
from hint_lightning.core.isolation import isolated
from hint_lightning.data.batches import Batch, Inputs, pair_of, split_inputs
from hint_lightning.hint.pipeline.image_choice import TOO_FEW
from hint_lightning.hint.pipeline.kinds import Data, choose_kind
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.saliency import FROM_ONE_PASS, LayerReader
from hint_lightning.hint.targets.attributes import Attributes
from hint_lightning.hint.targets.base import Targets
from hint_lightning.hint.targets.no_labels import NoLabels
from hint_lightning.hint.targets.phrases import Phrases
from hint_lightning.hint.targets.segments import Segments
from hint_lightning.model.head import Head
from hint_lightning.model.hooks import find_modules, plain_name
from hint_lightning.model.layout.axes import Size, is_picture
from hint_lightning.model.layout.layers import LayerInfo, Trace
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.layout.stages import largest_stages, last_stages
from hint_lightning.model.network import Network
from hint_lightning.model.step.activations import Wanted
from hint_lightning.model.step.follower import Follower

MAX_NEURONS = 8192
MAX_CLASSES_TIMES_NEURONS = 2**26
_NO_GRADIENT_NEEDED = 'With regions="image", no gradient is needed.'


@dataclass(frozen=True)
class LayerPlan:
    """A layer's layout, its ``(channels, *grid)`` for the first batch, and the channels to analyse."""

    layout: Layout
    maps: Size
    neurons: tuple[int, ...]

    def select(self, features: Tensor) -> Tensor:
        """Keep the analysed channels of ``(images, channels, h, w)`` features."""
        return features if len(self.neurons) == self.maps[0] else features[:, list(self.neurons)]

    def __str__(self) -> str:
        grid = "x".join(map(str, self.maps[1:]))
        return f"{len(self.neurons)} neurons, {grid}, {self.layout}"


@dataclass(frozen=True)
class Plan:
    """The layers and concepts of an analysis.

    Attributes:
        layers: Those with the full analysis, by name, in the order given. There are none without labels.
        stages: The layouts of those that get a verdict as a whole, which include these.
        hierarchy: Restricted to the chosen concepts.
        class_names: Readable names, in label order.
        notes: Warnings.
        channels_last: Whether to lay the images out that way in memory, in which a CPU convolves faster.
        start: The layer at which a replay starts, from the step's own activations; None for a whole pass.
        head: How to get the true logits; None if the model's output is not read.
        last_stage: The layer whose `class_evidence` guides the boxes, with its layout.
        views: The calls that a layer stands for, where one pass runs it once for each view.
        placed: The layers whose positions get labels: those with the full analysis, or with segments all stages.
        call: How the model was called, in words.
        flaw: Why that gave no gradients, if so.
        targets: Their kind; None for the user's own, which need not pickle.
        given_names: The class names that the data set had.
    """

    layers: dict[str, LayerPlan]
    stages: dict[str, Layout]
    hierarchy: ConceptHierarchy
    class_names: tuple[str, ...]
    notes: tuple[str, ...]
    channels_last: bool
    start: str | None
    head: Head | None
    last_stage: tuple[str, Layout] | None
    views: dict[str, list[str]]
    placed: tuple[str, ...]
    call: str
    flaw: str | None
    given_names: tuple[str, ...]
    targets: Targets | None

    def chosen_targets(self, options: Options) -> Targets:
        """The targets, as chosen for the model and the data."""
        return self.targets or options.chosen_targets

    @property
    def input_axes(self) -> str:
        """See `input_axes`."""
        return next(iter(self.stages.values())).inputs

    @property
    def wanted(self) -> Wanted:
        """What to read in the user's step. With saliency, the maps come from the replay, which the averages check."""
        if self.head is None:
            return Wanted(self.stages, self.placed, self.views)
        return Wanted(self.stages, [] if self.start is None else [self.start], self.views)

    def still_holds(self, follower: Follower, names: Sequence[str] | None) -> bool:
        """Say whether the call, the classes and the head are still those that were planned for."""
        if (str(follower.network.call), follower.flaw, tuple(names or ())) != (self.call, self.flaw, self.given_names):
            return False
        if self.head is None:
            return True
        return (
            follower.network.with_weights(None).with_head(follower.example, self.head.classes, is_classifier=True).head
            == self.head
        )

    def __str__(self) -> str:
        layers = ", ".join(f"{name} ({layer})" for name, layer in self.layers.items())
        text = f"HINT follows {len(self.hierarchy.concepts)} concepts in {layers}"
        if not self.layers:
            text = f"HINT follows {', '.join(self.stages)}, without labels"
        elif self.targets is not None:
            text += f', with regions="{self.targets.regions}"'
        return text if self.call == "forward" else f"{text}. It calls {self.call}"


class Planner:
    """Keeps a plan from pass to pass, for as long as it holds.

    Args:
        options: The user's.
        announce: Is given each plan in words, if it differs from the last.
        is_probe_data: See `Data`.
    """

    def __init__(
        self, options: Options, announce: Callable[[str], object] | None = None, *, is_probe_data: bool = False
    ) -> None:
        self.options = options
        self._announce = announce
        self._is_probe_data = is_probe_data
        self._plan: Plan | None = None
        self._announced = ""
        self._classes: tuple[str, ...] = ()  # those of the last results

    def check_names(self, model: nn.Module) -> None:
        """Refuse the wrong names that can be found without any data, and plan anew for this model."""
        self._plan = None
        check_names(model, self.options)

    def plan(self, follower: Follower, loader: Any, targets: Targets, labels: Tensor) -> Plan:
        """Give the plan for a pass that has begun with these labels."""
        if self._plan is None or not self._plan.still_holds(follower, self._class_names(follower, loader, targets)):
            self._plan = self.make_plan(follower, loader, targets, labels)
        if self._announce is not None and str(self._plan) != self._announced:
            self._announced = str(self._plan)
            self._announce(self._announced)
        return self._plan

    def make_plan(self, follower: Follower, loader: Any, targets: Targets, labels: Tensor | None) -> Plan:
        """Make a plan, and do not keep it."""
        data = Data.of(loader, self._class_names(follower, loader, targets), self.options, targets, labels)
        return make_plan(follower, self.options, replace(data, is_probe_data=self._is_probe_data))

    def _class_names(self, follower: Follower, loader: Any, targets: Targets) -> list[str] | None:
        """The data set's names; or else the model's, where the labels are those of its outputs."""
        if isinstance(targets, Segments) and targets.names:
            return None
        are_the_models = not self._is_probe_data and (targets.uses_head or follower.has_step)
        return find_class_names(loader, follower.network.model if are_the_models else None)

    def notes_on_classes(self, plan: Plan) -> list[str]:
        """Warn if a pass has other classes than the one before."""
        before = self._classes
        self._classes = tuple(plan.hierarchy.classes)
        if before in ((), self._classes):
            return []
        return [
            f"The classes changed from {listing(before, 4)} to {listing(self._classes, 4)}, so the concepts were "
            f"chosen anew. Scores from before that are not comparable with later ones."
        ]


def check_names(model: nn.Module, options: Options) -> None:
    """Refuse the wrong names that can be found without any data, the language model's among them."""
    find_modules(model, [*(options.layer_names or ()), *(options.layouts or ())])
    if isinstance(options.neurons, Mapping):
        find_modules(model, options.neurons)
    if isinstance(options.hierarchy, ConceptHierarchy) and not isinstance(options.chosen_targets, Attributes):
        options.hierarchy.select(options.concepts)
    if options.describer is not None:
        with isolated():
            options.describer.check()


def make_plan(follower: Follower, options: Options, data: Data) -> Plan:
    """Look at the model on two images, and refuse what cannot work."""
    kind = choose_kind(follower, options, data)
    targets = kind.targets
    head = kind.network.head
    traced = kind.network.trace
    assert traced is not None
    names = [plain_name(name) for name in options.layer_names or _default_layers(traced, targets)]
    stages = names if options.layer_names else _all_stages(follower, traced, targets, names)
    if targets.by_position:
        traced = _with_order(kind.network, follower, options, stages)
        stages = [name for name in stages if name in names or not traced[traced.views_of(name)[0]].layout.is_unordered]
    calls = {name: traced.views_of(name) for name in stages}
    subsets = _neuron_subsets(options, names)
    layers = {name: _plan_layer(calls[name], traced, subsets[name], targets) for name in names}
    hierarchy, notes = targets.hierarchy(options.hierarchy, kind.names, 0 if head is None else head.classes)
    has_labels = not isinstance(targets, NoLabels)
    if has_labels:
        _check_size(layers, len(hierarchy.classes))
    readable = tuple(hierarchy.resolve(name) if name in hierarchy else name for name in hierarchy.classes)
    if options.concepts is None:
        hierarchy = hierarchy.restricted_to(targets.concepts(hierarchy))
        notes += _left_out(hierarchy, targets)
    else:
        hierarchy = hierarchy.restricted_to(hierarchy.select(options.concepts))
    notes += kind.notes
    if has_labels and not is_picture(layers[names[0]].layout.inputs):
        notes.append(
            "The inputs are signals or volumes, so no masks or crops are drawn. concept_maps gives their maps."
        )
    views = {name: own for name, own in calls.items() if len(own) > 1}
    reader = LayerReader(kind.network, {name: layer.layout for name, layer in layers.items()}, views=views)
    layouts = {name: layers[name].layout if name in layers else traced[calls[name][0]].layout for name in stages}
    if not has_labels:
        layers = {}
    channels_last = not callable(options.saliency) and _takes_channels_last(reader, follower.example)
    start = None
    if head is not None and not views and _may_start_late(follower, options):
        start = _start(replace(kind.network, channels_last=channels_last), names, follower.example)
    return Plan(
        layers=layers,
        stages=layouts,
        placed=tuple(stages if targets.by_position else layers),
        hierarchy=hierarchy,
        class_names=readable,
        notes=tuple(notes),
        channels_last=channels_last,
        start=start,
        head=head,
        last_stage=_last_stage(traced) if head is not None and targets.has_class_labels and has_labels else None,
        views=views,
        call=str(follower.network.call),
        flaw=follower.flaw,
        given_names=tuple(data.names or ()),
        targets=None if options.targets else targets,
    )


def _neuron_subsets(options: Options, layers: Sequence[str]) -> dict[str, Sequence[int] | None]:
    if not isinstance(options.neurons, Mapping):
        return dict.fromkeys(layers, options.neurons)
    given = {plain_name(name): subset for name, subset in options.neurons.items()}
    if stray := given.keys() - layers:
        raise unknown_name("layer in neurons", min(stray), layers)
    return {name: given.get(name) for name in layers}


def _default_layers(traced: Trace, targets: Targets, *, with_others: bool = False) -> list[str]:
    if targets.uses_head:
        try:
            names = last_stages(traced, with_others=with_others)
        except ConfigurationError as error:
            raise ConfigurationError(f"{error} {_NO_GRADIENT_NEEDED}") from None
    else:
        names = largest_stages(traced, with_others=with_others, needs_grid=targets.by_position)
    return list(map(traced.for_all_views, names))


def _all_stages(follower: Follower, traced: Trace, targets: Targets, analysed: list[str]) -> list[str]:
    """The default layers, and each other stage that can be read as they are."""
    stages = []
    for name in map(plain_name, _default_layers(traced, targets, with_others=True)):
        calls = traced.views_of(name)
        layout = traced[calls[0]].layout
        if name in analysed or follower.can_give(Wanted({name: layout}, views={name: calls})):
            stages.append(name)
    return stages


def _last_stage(traced: Trace) -> tuple[str, Layout] | None:
    """The last stage, if it is a picture's one grid of several cells."""
    with suppress(ConfigurationError):
        (name,) = last_stages(traced, 1)
        info = traced[name]
        if traced.views == 1 and info.layout.is_drawn and math.prod((info.maps or ())[1:]) > 1:
            return plain_name(name), info.layout
    return None


def _with_order(network: Network, follower: Follower, options: Options, layers: Sequence[str]) -> Trace:
    """Mark the layers whose positions have no fixed places, as segments cannot label those."""
    traced = network.trace
    assert traced is not None
    infos = [traced[traced.views_of(name)[0]] for name in layers]
    placed, _ = network.placed(follower.example, {info.name: info.layout for info in infos}, options.layouts)
    unordered = {name: (layout,) for name, layout in placed.items() if layout.is_unordered}
    return replace(traced, layers=tuple(replace(i, layouts=unordered.get(i.name, i.layouts)) for i in traced.layers))


def _check_size(layers: Mapping[str, LayerPlan], classes: int) -> None:
    for name, layer in layers.items():
        if len(layer.neurons) > (most := min(MAX_NEURONS, MAX_CLASSES_TIMES_NEURONS // classes)):
            among = f" with {classes} classes" if most < MAX_NEURONS else ""
            raise ConfigurationError(
                f"Layer {name!r} has {len(layer.neurons)} neurons, and the limit is {most}{among}. "
                f"Choose some with neurons=."
            )


def _left_out(hierarchy: ConceptHierarchy, targets: Targets) -> list[str]:
    """Say how many classes the default concepts pass over."""
    membership = hierarchy.membership(hierarchy.concepts)
    classes = len(hierarchy.classes)
    if isinstance(targets, Phrases):
        classes -= len(targets.names)
    merged = int((~membership[:, membership.sum(0) == 1].any(1)).sum())  # those that are no concept of their own
    absent = int((~membership.any(1)).sum())
    if not merged:
        return []
    grouped = f", and {merged - absent} more count only within a group" if merged > absent else ""
    fate = f"leave out {absent} of the {classes} classes{grouped}"
    fate = fate if absent else f"count {merged} of the {classes} classes only within a group"
    return [
        f"The {membership.shape[1]} default concepts {fate}. Name those you want in concepts=[...], or pass "
        f'concepts="all" and at least {TOO_FEW} images a class in max_images=.'
    ]


def _takes_channels_last(reader: LayerReader, inputs: Inputs) -> bool:
    images, extras = split_inputs(reader.network.to_model(pair_of(inputs)))
    labels = images.new_zeros(2, 1, dtype=torch.long)

    def trial(network: Network) -> object:
        own = replace(reader, network=network, known=Batch(images, labels, extras=extras))
        return own.features(images) if network.head is None else own(images, labels, np.arange(2))

    axes = next(iter(reader.layouts.values())).inputs
    return (
        reader.network.obstacle is None and reader.network.with_fastest_memory_format(images, axes, trial).channels_last
    )


def _may_start_late(follower: Follower, options: Options) -> bool:
    """Whole passes stay where later ones rest on their check, and on an accelerator, which a trial would wait for."""
    has_one_pass = options.saliency in FROM_ONE_PASS and not options.ablation
    return has_one_pass and follower.reads_full_precision and follower.network.device.type == "cpu"


def _start(network: Network, layers: Sequence[str], inputs: Inputs) -> str | None:
    """The earliest of the layers, if nothing before it need be run again."""
    _, traced = network.described()
    order = [info.name for info in traced.layers]
    start = min(layers, key=lambda layer: order.index(traced[layer].name))
    info = traced[start]
    is_whole = info.layout.kind == "channels_first" and not info.layout.extra_tokens  # its maps are all of its output
    if info.is_cut and is_whole and isinstance(inputs, Tensor) and network.can_start_at(start, inputs, layers):
        return start
    return None


def _plan_layer(calls: Sequence[str], traced: Trace, subset: Sequence[int] | None, targets: Targets) -> LayerPlan:
    name = traced.for_all_views(calls[0]) if len(calls) > 1 else calls[0]
    info = traced[calls[0]]
    layout = info.layout
    maps = info.maps or (0, 0, 0)
    if len(calls) > 1 and len(layout.inputs.replace("c", "")) > len(maps[1:]):
        layout = replace(layout, is_unordered=True)  # the input holds all views, and the maps are of one
    if targets.uses_head and not info.has_gradient:
        raise ConfigurationError(
            f"The positions of layer {name!r} get no gradient from the logits. {_why_no_gradient(traced, info)} "
            + _NO_GRADIENT_NEEDED
        )
    if targets.by_position and (math.prod(maps[1:]) == 1 or layout.is_unordered):
        raise ConfigurationError(
            f"Segments need a layer whose positions lie on the input, and those of {name!r} do not. Choose another, "
            f'or pass regions="image" to ask only whether an image holds a segment.'
        )
    neurons = tuple(range(maps[0]) if subset is None else sorted({int(neuron) for neuron in subset}))
    if neurons[-1] >= maps[0]:
        raise ConfigurationError(f"Layer {name!r} has neurons 0 to {maps[0] - 1}; got {neurons[-1]} in neurons.")
    return LayerPlan(layout, maps, neurons)


def _why_no_gradient(traced: Trace, failed: LayerInfo) -> str:
    alike = [info.name for info in traced.layers if info.has_gradient and type(info.module) is type(failed.module)]
    cuts = {info.name for info in traced.layers if info.is_cut}
    cause = "It is off their path, is detached, or is read only through its class token."
    with suppress(ConfigurationError):  # no layer works
        working = [name for name in alike if name in cuts][-1:] or last_stages(traced)
        return " ".join(filter(None, [cause, f"Layers that work: {listing(working)}.", traced.obstacle]))
    return traced.obstacle or cause
