"""A layer's pictures as the page takes them: the gallery, the neurons' crops, and the probes' mistakes."""

from collections.abc import Iterable

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hint_lightning.hint import LayerResult
from hint_lightning.hint.pictures.crops import Crops, PackedCrops
from hint_lightning.hint.pictures.gallery import Gallery
from hint_lightning.hint.pictures.mistakes import confusions
from hint_lightning.reporting.explorer.encoding import file_url, image_url, number, packed
from hint_lightning.reporting.explorer.shown_run import Part

_SHEET_ROWS = 1024
_MOST_CONFUSED = 5
_MARGIN_STEPS = 8  # to a unit of logit; the page needs only to find where a margin crosses zero


def gallery(found: Gallery) -> Part:
    """The images, and every concept's margins on them."""
    margins = found.margins.float()
    return {
        "sheet": _sheet(found.images[None]),
        "labels": found.labels.tolist(),
        "holds": None if found.holds is None else found.holds.int().tolist(),
        "margins": packed((margins.nan_to_num(0) * _MARGIN_STEPS).round().clamp(-127, 127).to(torch.int8)),
        "steps": _MARGIN_STEPS,
        "defined": (~margins.isnan().flatten(1).any(1)).tolist(),
    }


def crops(found: Crops | PackedCrops | None, neurons: Iterable[int]) -> Part | None:
    """A row for each neuron. A JPEG's height is limited, so the rows go on in further blocks to the right."""
    if found is None:
        return None
    kept = found.only(neurons)
    if not len(kept.neurons):
        return None
    pixels = pad_sequence(list(kept.pixels.split(_SHEET_ROWS))).flatten(1, 2)
    activations = [[number(value) for value in row] for row in kept.activations.tolist()]
    return {"sheet": _sheet(pixels), "rows": len(pixels), "neurons": kept.neurons.tolist(), "activations": activations}


def mistakes(result: LayerResult, columns: list[int]) -> Part:
    """By column: the concepts that it is most confused with, and its worst images as places in ``wrong_images``."""
    confused = _most_confused(result, columns)
    if result.mistakes is None:
        return {"confused": confused, "wrong": None, "wrong_images": []}
    places: dict[bytes, int] = {}  # several concepts may get the same image wrong
    wrong: dict[int, list[list[list[float | None]]]] = {}
    for column in columns:
        wrong[column] = []
        for images in result.mistakes.of(column):
            for image in images:
                places.setdefault(image.jpeg, len(places))
            wrong[column].append([[places[image.jpeg], image.label, number(image.share)] for image in images])
    return {"confused": confused, "wrong": wrong, "wrong_images": [file_url(jpeg, "jpeg") for jpeg in places]}


def _most_confused(result: LayerResult, columns: list[int]) -> dict[int, list[list[float | None]]] | None:
    if result.image_scores is None:
        return None
    ranked = confusions(result.image_scores, result.hierarchy, columns).nan_to_num(-1).sort(descending=True)
    shares = ranked.values[:, :_MOST_CONFUSED].tolist()
    others = ranked.indices[:, :_MOST_CONFUSED].tolist()
    confused = {}
    for row, column in enumerate(columns):
        pairs = zip(others[row], shares[row], strict=True)
        confused[column] = [[other, number(share)] for other, share in pairs if share >= 0]
    return confused


def _sheet(pixels: Tensor) -> str:
    """Tile ``(rows, columns, 3, H, W)`` bytes into one JPEG."""
    tiled = pixels.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    return image_url(Image.fromarray(tiled.numpy()), "jpeg", quality=88, subsampling=0)
