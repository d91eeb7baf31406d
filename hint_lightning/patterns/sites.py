"""Choose the layers in which to look for patterns, and find out whether the model has classes to push."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.model.head import NoLogitsError
from hint_lightning.model.hooks import plain_name
from hint_lightning.model.layout.layers import Trace
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.layout.stages import largest_stages, last_stages
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.patterns.options import MOST_NEURONS, PatternOptions


@dataclass(frozen=True)
class PatternSite:
    """A layer in which patterns are looked for.

    Attributes:
        call: Its name; or that of its first call, where a pass runs it once for each view of an image.
        layout: How to read its output.
        neurons: How many it has.
        has_gradient: Whether the logits depend on its cells.
    """

    call: str
    layout: Layout
    neurons: int
    has_gradient: bool


@dataclass(frozen=True)
class Sites:
    """The layers by name, the network with any head, and a name for each of that head's classes."""

    layers: dict[str, PatternSite]
    network: Network
    classes: tuple[str, ...]


def choose_sites(follower: Follower, options: PatternOptions, names: Sequence[str] | None, stages: int) -> Sites:
    """Look at the model on two images, and refuse what cannot work.

    Args:
        follower: Has seen its first batch.
        options: The user's.
        names: The data set's class names, if it has any.
        stages: How many of the last stages to take, if the user names no layer.
    """
    network = follower.network.with_weights(None)
    if follower.flaw is None and not follower.has_views:
        with suppress(NoLogitsError):
            network = network.with_head(follower.example, len(names or ()) or None)
    network = follower.traced(network, options.layouts)
    traced = network.trace
    assert traced is not None
    layers = {}
    for name in map(plain_name, options.named_layers or _last_stages(traced, stages)):
        call = traced.views_of(name)[0]
        info = traced[call]
        layout = info.layout
        neurons = (info.maps or (0,))[0]
        if neurons > MOST_NEURONS:
            raise ConfigurationError(f"Layer {name!r} has {neurons} neurons, and the limit is {MOST_NEURONS}.")
        layers[name] = PatternSite(call, layout, neurons, info.has_gradient and traced.views == 1)
    classes: tuple[str, ...] = ()
    if network.head is not None:  # outputs that the data set does not name need not be its classes
        numbers = [f"output {number}" for number in range(network.head.classes)]
        classes = tuple(names if names and len(names) == len(numbers) else numbers)
    return Sites(layers, network, classes)


def _last_stages(traced: Trace, count: int) -> list[str]:
    """A stage that has shrunk to one cell cannot show where a pattern lies, so it serves only if there is no other."""
    names = []
    if traced.logits:
        with suppress(ConfigurationError):  # no gradient comes back
            names = last_stages(traced, count)
            if math.prod((traced[names[-1]].maps or ())[1:]) == 1:
                names = last_stages(traced, count + 1)[:-1] or names
    return [traced.for_all_views(name) for name in names or largest_stages(traced, count, needs_grid=True)]
