"""Check the options against a real model and batch, and settle what to analyse."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name
from hint_lightning.core.hooks import find_modules, plain_name
from hint_lightning.core.input_axes import Size, is_picture
from hint_lightning.core.layouts import Layout
from hint_lightning.core.logits import Inputs, LogitsFn, pair_of, split_inputs
from hint_lightning.core.memory_format import takes_channels_last
from hint_lightning.core.outputs import LogitsReader, find_head
from hint_lightning.core.scope import isolated, observing
from hint_lightning.core.stages import largest_stages, last_stages
from hint_lightning.core.trace import LayerInfo, Trace, trace
from hint_lightning.hint.attributes import Attributes
from hint_lightning.hint.image_choice import TOO_FEW
from hint_lightning.hint.kinds import Data, choose_kind
from hint_lightning.hint.options import Options
from hint_lightning.hint.phrases import Phrases
from hint_lightning.hint.saliency import Probe
from hint_lightning.hint.targets import Targets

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


@dataclass(frozen=True)
class Plan:
    """The layers and concepts of an analysis.

    Attributes:
        layers: By name, in the order given.
        hierarchy: Restricted to the chosen concepts.
        class_names: Readable names, in label order.
        notes: Warnings.
        channels_last: Whether to lay the images out that way in memory, in which a CPU convolves faster.
        reader: How to get the true logits. It lacks the user's ``logits_fn``, as the ranks pickle the plan.
        outputs: How many of them there were; 0 if the model's output is not read.
        targets: Their kind; None for the user's own, which need not pickle.
        given_names: The class names that the data set had.
    """

    layers: dict[str, LayerPlan]
    hierarchy: ConceptHierarchy
    class_names: tuple[str, ...]
    notes: tuple[str, ...]
    channels_last: bool
    reader: LogitsReader
    outputs: int
    given_names: tuple[str, ...]
    targets: Targets | None

    def chosen_targets(self, options: Options) -> Targets:
        """The targets, as the model and the data settled them."""
        return self.targets or options.chosen_targets

    @property
    def input_axes(self) -> str:
        """See `input_axes`."""
        return next(iter(self.layers.values())).layout.inputs

    def logits_fn(self, options: Options) -> LogitsFn:
        """What gives the model's true logits."""
        return replace(self.reader, logits_fn=options.logits_fn)

    def still_holds(self, model: nn.Module, inputs: Inputs, options: Options, names: Sequence[str] | None) -> bool:
        """Say whether the head and the classes are still those that were planned for, by one pass on two images."""
        if tuple(names or ()) != self.given_names:
            return False
        if not self.outputs:
            return True
        head = find_head(model, inputs, options.logits_fn, max(2, self.outputs))
        return (head.logits_fn, head.outputs) == (self.logits_fn(options), self.outputs)

    def __str__(self) -> str:
        layers = (
            f"{name} ({len(p.neurons)} neurons, {'x'.join(map(str, p.maps[1:]))}, {p.layout})"
            for name, p in self.layers.items()
        )
        regions = f', with regions="{self.targets.regions}"' if self.targets else ""
        return f"HINT follows {len(self.hierarchy.concepts)} concepts in {', '.join(layers)}{regions}"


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


def make_plan(model: nn.Module, inputs: Inputs, options: Options, data: Data) -> Plan:
    """Run the model on two images, and refuse what cannot work.

    Args:
        model: The network.
        inputs: A batch, on the model's device.
        options: The user's options.
        data: What is known of the data set.
    """
    kind = choose_kind(model, inputs, options, data)
    targets, reader = kind.targets, kind.head.logits_fn if kind.head else LogitsReader(options.logits_fn)
    traced = trace(model, inputs, logits_fn=reader, layouts=options.layouts, has_head=targets.uses_head)
    names = [plain_name(name) for name in options.layer_names or _default_layers(traced, targets)]
    subsets = dict.fromkeys(names, options.neurons)
    if isinstance(options.neurons, Mapping):
        subsets = dict.fromkeys(names) | {plain_name(name): subset for name, subset in options.neurons.items()}
        if stray := subsets.keys() - names:
            raise unknown_name("layer in neurons", min(stray), names)
    layers = {name: _plan_layer(name, traced, subsets[name], targets) for name in names}  # type: ignore[arg-type]
    hierarchy, notes = targets.hierarchy(options.hierarchy, kind.names, max(2, traced.logits) if kind.head else 0)
    _check_size(layers, len(hierarchy.classes))
    readable = tuple(hierarchy.resolve(name) if name in hierarchy else name for name in hierarchy.classes)
    hierarchy = hierarchy.restricted_to(
        targets.concepts(hierarchy) if options.concepts is None else hierarchy.select(options.concepts)
    )
    notes += _left_out(hierarchy, targets) if options.concepts is None else []
    notes += [*kind.notes, *traced.notes]
    notes += [note for name in names for note in traced[name].notes]
    if not is_picture(layers[names[0]].layout.inputs):
        notes.append(
            "The inputs are signals or volumes, so no masks or crops are drawn. concept_maps gives their maps."
        )
    probe = Probe(model, {name: layer.layout for name, layer in layers.items()}, logits_fn=reader)
    channels_last = not callable(options.saliency) and _takes_channels_last(probe, inputs, targets)
    head = replace(reader, logits_fn=None), kind.head.outputs if kind.head else 0
    settled = tuple(data.names or ()), None if options.targets else targets
    return Plan(layers, hierarchy, readable, tuple(notes), channels_last, *head, *settled)


def _default_layers(traced: Trace, targets: Targets) -> list[str]:
    if not targets.uses_head:
        return largest_stages(traced)
    try:
        return last_stages(traced)
    except ConfigurationError as error:
        raise ConfigurationError(f"{error} {_NO_GRADIENT_NEEDED}") from None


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
    membership, classes = hierarchy.membership(hierarchy.concepts), len(hierarchy.classes)
    classes -= len(targets.names) if isinstance(targets, Phrases) else 0
    merged, absent = (int((~columns.any(1)).sum()) for columns in (membership[:, membership.sum(0) == 1], membership))
    if not merged:
        return []
    grouped = f", and {merged - absent} more count only within a group" if merged > absent else ""
    fate = f"leave out {absent} of the {classes} classes{grouped}"
    fate = fate if absent else f"count {merged} of the {classes} classes only within a group"
    return [
        f"The {membership.shape[1]} default concepts {fate}. Name those you want in concepts=[...], or pass "
        f'concepts="all" and at least {TOO_FEW} images a class in max_images=.'
    ]


def _takes_channels_last(probe: Probe, inputs: Inputs, targets: Targets) -> bool:
    def trial() -> None:
        with observing(probe.model):
            pair, probe.extras = split_inputs(pair_of(inputs))
            pair, labels = pair.clone(memory_format=torch.channels_last), pair.new_zeros(2, 1, dtype=torch.long)
            probe(pair, labels, np.arange(2)) if targets.uses_head else probe.features(pair)

    return takes_channels_last(split_inputs(inputs)[0], next(iter(probe.layouts.values())).inputs, trial)


def _plan_layer(name: str, traced: Trace, subset: Sequence[int] | None, targets: Targets) -> LayerPlan:
    info = traced[name]
    layout, maps = info.layout, info.maps or (0, 0, 0)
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
