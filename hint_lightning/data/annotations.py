"""Read a batch's true boxes and masks in the forms that have one meaning, and name the others."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hint_lightning.core.ranks import Ranks
from hint_lightning.data.subclasses import plain

_FEWEST_BOXES = 12  # from which it is no chance that all fit another form too
_COUNTS = ("boxes", "backwards", "beyond one", "outside", "no fit as xywh", "odd masks")
_NOT_USED = "so they are not used"
_AS_XYXY = "Let batch_fn give left, top, right and bottom in pixels"


def as_boxes(value: Any, images: Tensor) -> Tensor | None:
    """Give ``(images, objects, 4)`` boxes, if the value has such a shape. torchvision's say which form they have."""
    if isinstance(value, list | tuple) and value and all(isinstance(v, Tensor) and v.shape[1:] == (4,) for v in value):
        value = pad_sequence([_as_corners(own) for own in value], batch_first=True)
    if isinstance(value, Tensor) and value.ndim in (2, 3) and len(value) == len(images) and value.shape[-1] == 4:
        value = _as_corners(value)
        return value[:, None] if value.ndim == 2 else value
    return None


def _as_corners(boxes: Tensor) -> Tensor:
    form = getattr(getattr(boxes, "format", None), "value", "XYXY")
    if form == "XYXY":
        return plain(boxes).float()
    from torchvision.ops import box_convert  # late: the explorer must start quickly

    return box_convert(plain(boxes).float(), form.lower(), "xyxy")


def as_masks(value: Any, images: Tensor) -> tuple[Tensor, Tensor] | None:
    """Give ``(images, H, W)`` boolean masks, and mark the images whose values leave open which are the object's.

    A mask with one meaning is 0 off the object. On it, it has one other number, or is soft up to 1 or 255. Beside one
    other number, 255 is an unlabelled border. This does not wait for the device.
    """
    if not isinstance(value, Tensor):
        return None
    value = plain(value)
    size = value.shape[-2:]
    is_channels_last = images.ndim == 4 and size == images.shape[1:3] and images.shape[3] <= 4 < images.shape[1]
    has_size = size == images.shape[-2:] or is_channels_last
    if value.shape[:-2] not in ((len(images),), (len(images), 1)) or not has_size:
        return None
    if value.dtype == torch.bool:
        return value.reshape(len(images), *size), value.new_zeros(len(images))
    values = value.reshape(len(images), -1 if len(images) else 1).float().nan_to_num(0)
    is_soft = ((values >= 0) & (values <= 1)).all()
    is_mask = is_soft | (values == values.round()).all()
    if value.device.type == "cpu" and not is_mask:  # asking an accelerator would wait for it; there the masks are empty
        return None
    labelled = values.masked_fill((values == 255) | (values < 0), 0)
    highest = labelled.amax(1, keepdim=True)
    lowest = labelled.masked_fill(labelled == 0, 255).amin(1, keepdim=True)
    is_grey = (lowest < highest) & (highest > 127) & (values.amax(1, keepdim=True) >= 250)
    by_number = torch.where(is_grey | (highest == 0), values > 127, labelled > 0)
    is_odd = torch.where(is_soft, (highest > 0) & (highest < 0.1), (lowest < highest) & ~is_grey)
    masks = torch.where(is_soft, values > 0.5, by_number) & is_mask
    return masks.reshape(len(images), *size), is_odd[:, 0] & is_mask


@dataclass(frozen=True)
class Flaws:
    """Why a pass's boxes, and why its masks, cannot be used; None where they can."""

    boxes: str | None = None
    masks: str | None = None

    @property
    def notes(self) -> list[str]:
        """As warnings."""
        return [flaw for flaw in (self.boxes, self.masks) if flaw is not None]


class AnnotationCheck:
    """Tells from all of a pass's boxes and masks which form they have. One batch alone may fit the wrong one."""

    def __init__(self) -> None:
        self._counts: Tensor | None = None

    def add(self, boxes: Tensor | None, odd_masks: Tensor | None, size: tuple[int, ...]) -> None:
        """Count a batch whose images have that height and width, without waiting for the device."""
        if boxes is not None:
            left, top, right, bottom = boxes.unbind(-1)
            height, width = size[-2:]
            is_box = (boxes != 0).any(-1) & (boxes >= 0).any(-1) & boxes.isfinite().all(-1)
            signs = [
                is_box,
                (right < left) | (bottom < top),
                (boxes > 1.5).any(-1),
                (right > 1.25 * width) | (bottom > 1.25 * height),
                (left + right > width + 1) | (top + bottom > height + 1),
                ~is_box,
            ]
            self._add((torch.stack(signs) & is_box).flatten(1).sum(1))
        if odd_masks is not None:
            self._add(torch.nn.functional.pad(odd_masks.sum()[None], (len(_COUNTS) - 1, 0)))

    def flaws(self, ranks: Ranks) -> Flaws:
        """Judge the forms. This is a collective call."""
        own = [0] * len(_COUNTS) if self._counts is None else self._counts.tolist()
        counts = dict(zip(_COUNTS, map(sum, zip(*ranks.gather(own), strict=True)), strict=True))
        masks = None
        if counts["odd masks"]:
            masks = (
                f"The batches' masks hold several numbers, as a trimap or a map of classes does, {_NOT_USED}. Let "
                f"batch_fn say which is the object, as in batch_fn=lambda batch: (*batch[:2], batch[2] == 1)."
            )
        return Flaws(_box_flaw(counts), masks)

    def _add(self, counts: Tensor) -> None:
        self._counts = counts if self._counts is None else self._counts + counts.to(self._counts.device)


def _box_flaw(counts: dict[str, int]) -> str | None:
    boxes = counts["boxes"]
    if boxes and not counts["beyond one"]:
        return f"The batches' boxes are shares of the image, which come in several orders, {_NOT_USED}. {_AS_XYXY}."
    if counts["backwards"] > 0.02 * boxes or (boxes >= _FEWEST_BOXES and not counts["no fit as xywh"]):
        return (
            f"The batches' boxes seem to end in a width and a height, {_NOT_USED}. {_AS_XYXY}, as "
            f'torchvision.ops.box_convert(boxes, "xywh", "xyxy") does.'
        )
    if counts["outside"] > 0.1 * boxes:
        return f"The batches' boxes reach far beyond their images, {_NOT_USED}. {_AS_XYXY} of the resized images."
    return None
