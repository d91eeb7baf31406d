"""The paper's Sankey diagram of concepts and the neurons that carry them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from PIL import Image

from hint_lightning.hint import LayerResult, Link
from hint_lightning.hint.names import neuron_label
from hint_lightning.reporting.canvas import Canvas
from hint_lightning.reporting.drawing import INK, LINE, label, titled
from hint_lightning.reporting.names import model_labelled

NEURONS_PER_CONCEPT = 3
_SPAN, _BAR, _THICKEST = 420, 8, 16


def sankey(result: LayerResult, columns: Sequence[int], title: str) -> Image.Image:
    """Draw a band from each of these concepts to its best neurons, as wide as the neuron's share of the concept."""
    concepts = [result.concepts[column] for column in columns]
    links = [link for link in result.links(NEURONS_PER_CONCEPT) if link.concept in concepts and link.share > 0]
    scale = _THICKEST / max((link.share for link in links), default=1)
    by_concept, by_neuron = defaultdict(list), defaultdict(list)
    for link in links:
        by_neuron[link.neuron].append(link)
    neurons = sorted(by_neuron, key=lambda n: np.mean([concepts.index(link.concept) for link in by_neuron[n]]))
    for link in sorted(links, key=lambda link: (concepts.index(link.concept), neurons.index(link.neuron))):
        by_concept[link.concept].append(link)
    sides = [by_concept, {f"neuron {neuron_label(neuron, result.names)}": by_neuron[neuron] for neuron in neurons}]
    height = max(sum(_height(group, scale) + LINE for group in side.values()) for side in sides)
    labels = {name: label(name) for side in sides for name in side}
    left = max((labels[name].width for name in by_concept), default=0) + 6
    right = max([110, *(labels[name].width + 8 for name in sides[1])])
    canvas = Canvas(left + _SPAN + right, int(height) + 2)
    starts, ends = (_stack(side, scale, height) for side in sides)
    for link in links:
        colour, half = to_hex(matplotlib.colormaps["tab10"](concepts.index(link.concept) % 10)), link.share * scale / 2
        canvas.band((left + _BAR, starts[link] + half), (left + _SPAN - _BAR, ends[link] + half), 2 * half, colour, 0.6)
    page = canvas.image()
    for side, tops, x in ((sides[0], starts, left), (sides[1], ends, left + _SPAN - _BAR)):
        for name, group in side.items():
            top, extent, words = tops[group[0]], _height(group, scale), labels[name]
            page.paste(INK, (x, round(top), x + _BAR, round(top + extent) + 1))
            page.paste(
                words, (x - words.width - 5 if x == left else x + _BAR + 6, round(top + (extent - words.height) / 2))
            )
    note = f"Each concept's top {NEURONS_PER_CONCEPT} neurons by Shapley value. One with several bands is shared."
    return titled(page, title=f"Concepts and their neurons: {title}", note=note + model_labelled(result))


def _height(links: Sequence[Link], scale: float) -> float:
    return sum(link.share for link in links) * scale


def _stack(groups: Mapping[str, Sequence[Link]], scale: float, height: float) -> dict[Link, float]:
    """Spread the groups evenly over the height, and give the top of each link."""
    gap = (height - sum(_height(group, scale) for group in groups.values())) / max(1, len(groups))
    tops, y = {}, gap / 2
    for group in groups.values():
        for link in group:
            tops[link], y = y, y + link.share * scale
        y += gap
    return tops
