"""Establish which of a model's outputs are its logits, and get behind a final softmax or sigmoid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.calls import CallLog, FunctionCall
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.logits import Inputs, LogitsFn, NoLogitsError, call_model, class_logits, find_logits, pair_of
from hint_lightning.core.scope import observing

_SQUASHES = {"softmax", "log_softmax", "sigmoid", "sigmoid_", "log_sigmoid"}
_SQUASHES |= {"special_softmax", "special_log_softmax", "special_expit"}
_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "addmm", "conv1d", "conv2d", "conv3d"}
_NORMS = {"batch_norm", "layer_norm", "group_norm"}
_PICK = "Pass logits_fn=lambda module, images: ..., returning the class logits alone."


@dataclass(frozen=True)
class LogitsReader:
    """A ``logits_fn`` that gives true logits.

    Attributes:
        logits_fn: The user's, if any.
        item: The logits' place in a tuple of outputs, where that had to be found out.
        undo: ``"squash"`` takes what went into the last softmax or sigmoid, and ``"log"`` the output's logarithm.
    """

    logits_fn: LogitsFn | None
    item: int | None = None
    undo: str | None = None

    def __call__(self, model: nn.Module, inputs: Inputs) -> Any:
        if self.undo is None:
            return self._output(model, inputs)
        if self.undo == "log":
            found = class_logits(model, inputs, self._output)
            return found.clamp_min(torch.finfo(found.dtype).tiny).log()
        with CallLog(_SQUASHES) as log:
            found = class_logits(model, inputs, self._output)
        return _of_size(log.calls, found)[-1].argument.reshape(found.shape)

    def _output(self, model: nn.Module, inputs: Inputs) -> Any:
        output = call_model(model, inputs, self.logits_fn)
        return output if self.item is None else output[self.item]


@dataclass(frozen=True)
class Head:
    """What `find_head` found: how to get the logits, how many there are, warnings, and if they may be features."""

    logits_fn: LogitsReader
    outputs: int
    notes: tuple[str, ...]
    may_be_embedding: bool = False


def find_head(model: nn.Module, inputs: Inputs, logits_fn: LogitsFn | None, classes: int | None) -> Head:
    """Run the model once, on two images, to see how its output comes about.

    Args:
        model: The classifier.
        inputs: A batch, on the model's device.
        logits_fn: The user's, if any.
        classes: How many classes there are, if the data set or the hierarchy says so.
    """
    with observing(model):
        pair = pair_of(inputs)
        with CallLog(_SQUASHES | _PRODUCTS | _NORMS) as log:
            output = call_model(model, pair, logits_fn)
        products = [call for call in log.calls if call.name in _PRODUCTS]
        item, notes = _pick(output, products, classes)
        found = class_logits(model, pair, lambda *_: output if item is None else output[item])
        squashes = _of_size([call for call in log.calls if call.name in _SQUASHES], found)
        is_squashed, adds_to_one, is_logarithm, has_unit_length = _signs(found, squashes[-1:])
    may_be_embedding = False
    undo = "squash" if is_squashed else "log" if adds_to_one else None
    if not is_squashed and (adds_to_one or is_logarithm):
        notes.append(
            "The model's outputs are probabilities whose logits cannot be reached, so saliency is that of the "
            f"log-probabilities. {_PICK}"
        )
    elif undo is None and not _has_width(found, classes):
        if has_unit_length:
            raise NoLogitsError(f"The model's {found.shape[1]} outputs are an embedding of length 1. {_PICK}")
        is_hidden = any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())
        if not (_of_size(products, found) or is_hidden or (not classes and _ends_in_convolution(log.calls, found))):
            may_be_embedding = True
            notes.append(
                f"The model's {found.shape[1]} outputs do not come from a linear layer, so they may be an embedding. "
                f"They are taken for class logits; if they are not, add the model's head with logits_fn."
            )
    return Head(LogitsReader(logits_fn, item, undo), found.shape[1], tuple(notes), may_be_embedding)


def _pick(output: Any, products: Sequence[FunctionCall], classes: int | None) -> tuple[int | None, list[str]]:
    """Find the logits in a tuple: by the number of classes, or else as what leaves the model's last layer."""
    items = output if isinstance(output, tuple | list) and not hasattr(output, "logits") else ()
    found = {place: rows for place, item in enumerate(items) if (rows := find_logits(item, 2)) is not None}
    if not found:
        return None, []
    places = [place for place, rows in found.items() if _has_width(rows, classes)] or list(found)
    # What a later layer reads is a feature.
    places = [place for place in places if not any(items[place] is call.argument for call in products)] or places
    first = places[0]
    rivals = [place for place in places if found[place].shape != found[first].shape]
    made = [place for place in places if any(items[place] is call.result for call in products)]
    if not rivals or (first in made and not set(rivals) & set(made)):
        return first, []
    widths = " and ".join(str(found[place].shape[1]) for place in (first, *rivals))
    doubt = f"Cannot tell which of the model's outputs are the logits: they are {widths} wide."
    if any(found[place].shape[1] < found[first].shape[1] for place in rivals):
        raise ConfigurationError(f"{doubt} {_PICK}")
    return first, [f"{doubt} The first is taken. {_PICK}"]


def _ends_in_convolution(calls: Sequence[FunctionCall], logits: Tensor) -> bool:
    """Recognise a head that maps each class and then pools, as SqueezeNet's does. A backbone ends in a norm."""
    return any(call.name.startswith("conv") and call.result.shape[1] == logits.shape[1] for call in calls[-1:])


def _has_width(logits: Tensor, classes: int | None) -> bool:
    return max(2, logits.shape[1]) == classes


def _of_size(calls: Sequence[FunctionCall], logits: Tensor) -> list[FunctionCall]:
    return [call for call in calls if call.result.numel() == logits.numel() and call.result.shape[:1] == (len(logits),)]


def _signs(found: Tensor, squashes: Sequence[FunctionCall]) -> list[bool]:
    """Whether the output is a squash's result, a distribution, the logarithm of one, or a unit vector. One wait."""
    tolerance, values = max(1e-5, torch.finfo(found.dtype).eps), found.detach().float()

    def near(one: Tensor, other: Tensor | float) -> Tensor:
        return ((one - other).abs() <= tolerance).all()

    is_squashed = values.new_zeros((), dtype=torch.bool)
    for call in squashes:
        result = call.result.detach().float().reshape(values.shape)
        is_same = near(values.nan_to_num(2), result.nan_to_num(2))  # the two images may be broken ones
        is_squashed = is_same | near(values.exp(), result) | near(values, result.exp())
    signs = near(values.sum(1), 1) & (values >= 0).all(), near(values.logsumexp(1), 0), near(values.norm(dim=1), 1)
    return torch.stack([is_squashed, *(sign & (values.shape[1] > 1) for sign in signs)]).tolist()
