"""A layer's pictures as the page takes them: the gallery, the neurons' crops, and the probes' mistakes."""

from collections.abc import Iterable

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hint_lightning.hint import LayerResult
from hint_lightning.hint.crops import Crops, PackedCrops
from hint_lightning.hint.gallery import Gallery
from hint_lightning.hint.mistakes import confusions
from hint_lightning.reporting.explorer.encoding import file_url, image_url, number, packed
from hint_lightning.reporting.explorer.stored_run import Part

_SHEET_ROWS, _MOST_CONFUSED = 1024, 5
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
    if found is None or not len((kept := found.only(neurons)).neurons):
        return None
    pixels = pad_sequence(list(kept.pixels.split(_SHEET_ROWS))).flatten(1, 2)
    activations = [[number(value) for value in row] for row in kept.activations.tolist()]
    return {"sheet": _sheet(pixels), "rows": len(pixels), "neurons": kept.neurons.tolist(), "activations": activations}


def mistakes(result: LayerResult, columns: list[int]) -> Part:
    """By column: the concepts that it is most confused with, and its worst images as places in ``wrong_images``."""
    confused, wrong = None, None
    files: dict[bytes, int] = {}
    if result.image_scores is not None:
        ranked = confusions(result.image_scores, result.hierarchy, columns).nan_to_num(-1).sort(descending=True)
        shares, others = (part[:, :_MOST_CONFUSED].tolist() for part in ranked)
        confused = {
            column: [[other, number(share)] for other, share in zip(*row, strict=True) if share >= 0]
            for column, *row in zip(columns, others, shares, strict=True)
        }
    if result.mistakes is not None:
        wrong = {
            column: [
                [[files.setdefault(image.jpeg, len(files)), image.label, number(image.share)] for image in side]
                for side in result.mistakes.of(column)
            ]
            for column in columns
        }
    return {"confused": confused, "wrong": wrong, "wrong_images": [file_url(file, "jpeg") for file in files]}


def _sheet(pixels: Tensor) -> str:
    """Tile ``(rows, columns, 3, H, W)`` bytes into one JPEG."""
    tiled = pixels.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    return image_url(Image.fromarray(tiled.numpy()), "jpeg", quality=88, subsampling=0)
