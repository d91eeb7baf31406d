"""A circuit as a picture: a column of neurons for each layer, with their crops, and a curve for each edge."""

from PIL import Image

from hint_lightning.hint import Circuit
from hint_lightning.language.naming.neuron_name import neuron_label
from hint_lightning.reporting.canvas import Canvas
from hint_lightning.reporting.drawing import MUTED, label, shortened, text, titled, to_image

# Sizes in pixels.
_CROP = 44
_NODE = 4 * (_CROP + 2) - 2
_ROW = 68
_GAP = 190
_HEAD = 24
_THICKEST = 9

_FAINTEST = 0.05  # the least share of the heaviest edge that is drawn
_FOR = "#ca3433"
_AGAINST = "#2f7ed8"


def draw_circuit(circuit: Circuit) -> Image.Image:
    """Draw a circuit as a PIL image, with a column for each layer from the input's side, on the left, to the head's.

    Example:
        >>> from hint_lightning import draw_circuit, trace_circuit
        >>> from hint_lightning.synthetic import toy
        >>> circuit = trace_circuit(toy.network(), toy.loader(), "blue", ["colours", "classes"], progress=False)
        >>> draw_circuit(circuit).save("circuit.png")
    """
    rows = max(1, *map(len, circuit.nodes.values()))
    lefts = {layer: place * (_NODE + _GAP) for place, layer in enumerate(circuit.nodes)}
    size = max(lefts.values()) + _NODE, _HEAD + rows * _ROW
    page = _curves(circuit, lefts, size)
    for layer, neurons in circuit.nodes.items():
        page.paste(label(layer, _NODE), (lefts[layer], 0))
        if not neurons:
            page.paste(text("no neuron is relied on", colour=MUTED), (lefts[layer], _HEAD))
        for row, neuron in enumerate(neurons):
            page.paste(_node(circuit, layer, neuron), (lefts[layer], _HEAD + row * _ROW))
    note = (
        f"Each layer's top neurons by reliance, in logits, from {circuit.images} images of the concept and "
        f"{circuit.other_images} others. An edge is as wide as the part of the left neuron's reliance that passes "
        f"through the right one: red adds to it, and blue takes away.{_scale_note(circuit)}"
    )
    return titled(page, title=f"The circuit of {shortened(circuit.concept, 60)}", note=note)


def _node(circuit: Circuit, layer: str, neuron: int) -> Image.Image:
    page = Image.new("RGB", (_NODE, _ROW - 4), "white")
    value = text(f"{circuit.reliance[layer][neuron]:.2g}", size=12, colour=MUTED)
    names = circuit.names.get(layer)
    page.paste(label(neuron_label(neuron, names) if names else f"neuron {neuron}", _NODE - value.width - 4))
    page.paste(value, (_NODE - value.width, 0))
    page.paste("#eaeef2", (0, 16, _NODE, 16 + _CROP))
    if layer in circuit.crops:
        for place, pixels in enumerate(circuit.crops[layer].of(neuron)):
            page.paste(to_image(pixels, _CROP), (place * (_CROP + 2), 16))
    return page


def _heaviest(circuit: Circuit) -> dict[str, float]:
    """By lower layer. Reliance has another size in each layer, so each pair of layers gets its own scale."""
    return {edge.lower_layer: abs(edge.weight) for edge in sorted(circuit.edges, key=lambda edge: abs(edge.weight))}


def _scale_note(circuit: Circuit) -> str:
    heaviest = _heaviest(circuit)
    weights = " and ".join(f"{heaviest[layer]:.2g}" for layer in circuit.nodes if layer in heaviest)
    if not weights:
        return ""
    return f" The widest, from left to right: {weights}. Those under {_FAINTEST:.0%} of that are not drawn."


def _curves(circuit: Circuit, lefts: dict[str, int], size: tuple[int, int]) -> Image.Image:
    def middle(layer: str, neuron: int) -> float:
        return _HEAD + circuit.nodes[layer].index(neuron) * _ROW + 16 + _CROP / 2

    canvas = Canvas(*size)
    heaviest = _heaviest(circuit)
    for edge in sorted(circuit.edges, key=lambda edge: abs(edge.weight)):
        share = abs(edge.weight) / heaviest[edge.lower_layer]
        if share >= _FAINTEST:
            start = lefts[edge.lower_layer] + _NODE + 2, middle(edge.lower_layer, edge.lower)
            end = lefts[edge.upper_layer] - 2, middle(edge.upper_layer, edge.upper)
            canvas.band(start, end, _THICKEST * share, _FOR if edge.weight > 0 else _AGAINST, 0.27 + 0.6 * share)
    return canvas.image()
