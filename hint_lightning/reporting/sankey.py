"""The paper's Sankey diagram of concepts and the neurons that carry them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from PIL import Image

from hint_lightning.hint import LayerResult, Link
from hint_lightning.language.naming.neuron_name import neuron_label
from hint_lightning.reporting.canvas import Canvas
from hint_lightning.reporting.drawing import INK, LINE, label, titled
from hint_lightning.reporting.names import model_labelled

NEURONS_PER_CONCEPT = 3
# Sizes in pixels.
_SPAN = 420
_BAR = 8
_THICKEST = 16

_Side = Mapping[str, Sequence[Link]]  # the links that end at each name


def sankey(result: LayerResult, columns: Sequence[int], title: str) -> Image.Image:
    """Draw a band from each of these concepts to its best neurons, as wide as the neuron's share of the concept."""
    concepts = [result.concepts[column] for column in columns]
    links = [link for link in result.links(NEURONS_PER_CONCEPT) if link.concept in concepts and link.share > 0]
    scale = _THICKEST / max((link.share for link in links), default=1)
    by_concept, by_neuron = _grouped(links, concepts, result)
    height = max(sum(_height(group, scale) + LINE for group in side.values()) for side in (by_concept, by_neuron))
    left = max((label(name).width for name in by_concept), default=0) + 6
    right = max([110, *(label(name).width + 8 for name in by_neuron)])
    canvas = Canvas(left + _SPAN + right, int(height) + 2)
    starts = _stack(by_concept, scale, height)
    ends = _stack(by_neuron, scale, height)
    for link in links:
        colour = to_hex(matplotlib.colormaps["tab10"](concepts.index(link.concept) % 10))
        half = link.share * scale / 2
        canvas.band((left + _BAR, starts[link] + half), (left + _SPAN - _BAR, ends[link] + half), 2 * half, colour, 0.6)
    page = canvas.image()
    for name, group in by_concept.items():
        words = label(name)
        _draw_end(page, words, (left, starts[group[0]]), _height(group, scale), words_left=left - words.width - 5)
    for name, group in by_neuron.items():
        corner = (left + _SPAN - _BAR, ends[group[0]])
        _draw_end(page, label(name), corner, _height(group, scale), words_left=left + _SPAN + 6)
    note = f"Each concept's top {NEURONS_PER_CONCEPT} neurons by Shapley value. One with several bands is shared."
    return titled(page, title=f"Concepts and their neurons: {title}", note=note + model_labelled(result))


def _grouped(links: list[Link], concepts: list[str], result: LayerResult) -> tuple[_Side, _Side]:
    """The links by concept, and by neuron. A neuron stands near its concepts, so that few bands cross."""
    of_neuron = defaultdict(list)
    for link in links:
        of_neuron[link.neuron].append(link)

    def mean_place(neuron: int) -> float:
        return float(np.mean([concepts.index(link.concept) for link in of_neuron[neuron]]))

    neurons = sorted(of_neuron, key=mean_place)
    by_concept = defaultdict(list)
    for link in sorted(links, key=lambda link: (concepts.index(link.concept), neurons.index(link.neuron))):
        by_concept[link.concept].append(link)
    by_neuron = {f"neuron {neuron_label(neuron, result.names)}": of_neuron[neuron] for neuron in neurons}
    return by_concept, by_neuron


def _draw_end(
    page: Image.Image, words: Image.Image, corner: tuple[int, float], height: float, *, words_left: int
) -> None:
    """Draw the bar in which some bands end, with its name beside it."""
    left, top = corner
    page.paste(INK, (left, round(top), left + _BAR, round(top + height) + 1))
    page.paste(words, (words_left, round(top + (height - words.height) / 2)))


def _height(links: Sequence[Link], scale: float) -> float:
    return sum(link.share for link in links) * scale


def _stack(groups: _Side, scale: float, height: float) -> dict[Link, float]:
    """Spread the groups evenly over the height, and give the top of each link."""
    gap = (height - sum(_height(group, scale) for group in groups.values())) / max(1, len(groups))
    tops = {}
    y = gap / 2
    for group in groups.values():
        for link in group:
            tops[link] = y
            y += link.share * scale
        y += gap
    return tops
