"""Establish which of a model's outputs are its logits, and get behind a final softmax or sigmoid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import CallError
from hint_lightning.data.batches import Inputs
from hint_lightning.data.subclasses import plain
from hint_lightning.model.functions import CallLog, FunctionCall

Run = Callable[[Inputs], Any]

_KEYS = ("logits", "logit", "out", "output", "pred", "preds", "scores")
_SQUASHES = {"softmax", "log_softmax", "sigmoid", "sigmoid_", "log_sigmoid"}
_SQUASHES |= {"special_softmax", "special_log_softmax", "special_expit"}
_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "addmm", "conv1d", "conv2d", "conv3d"}
_NORMS = {"batch_norm", "layer_norm", "group_norm"}
_PICK = "Pass logits_fn=lambda module, images: ..., returning the class logits alone."

# Where the logits behind a probability may be: in the last call of one of some functions, and which part of it.
_SOURCES: dict[str, tuple[set[str], Callable[[FunctionCall], Tensor]]] = {
    "squash": (_SQUASHES, lambda call: call.argument),
    "product": (_PRODUCTS, lambda call: call.result),
    "exponent": ({"exp"}, lambda call: call.argument),
    "negative exponent": ({"exp"}, lambda call: -call.argument),
}


class NoLogitsError(CallError):
    """The model runs, but what it returns is not class logits."""


@dataclass(frozen=True)
class Head:
    """How to get a model's true logits.

    Attributes:
        outputs: How many there are.
        item: Their place in a tuple or a dict of outputs, where that had to be found out.
        source: For a model that returns probabilities: one of `_SOURCES`, or ``"log"`` for their logarithm.
        notes: Warnings.
    """

    outputs: int = 0
    item: int | str | None = None
    source: str | None = None
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def classes(self) -> int:
        """How many classes the logits stand for. A single one stands for two."""
        return max(2, self.outputs)

    def logits(self, run: Run, inputs: Inputs, images: int) -> Tensor:
        """Run the model, and give ``(images, outputs)``."""
        if self.source not in _SOURCES:
            found = _logits_in(run(inputs), self.item, images)
            return found.clamp_min(torch.finfo(found.dtype).tiny).log() if self.source == "log" else found
        with CallLog(_SOURCES[self.source][0]) as log:
            found = _logits_in(run(inputs), self.item, images)
        return _candidates(log.calls, found)[self.source]


def two_sided(logits: Tensor) -> Tensor:
    """Give a binary model's single logit one column per class."""
    return torch.cat([-logits, logits], dim=1) if logits.shape[1] == 1 else logits


def find_head(
    model: nn.Module, run: Run, pair: Inputs, classes: int | None, known: Tensor | None, is_classifier: bool
) -> Head:
    """Run the model once, to see how its output comes about.

    Args:
        model: The classifier.
        run: Calls it.
        pair: Two images, on its device.
        classes: How many classes there are, if the data set or the hierarchy says so.
        known: What the step's loss took for these images, if anything.
        is_classifier: Whether the user has said that the output is logits.
    """
    with CallLog(_SQUASHES | _PRODUCTS | _NORMS | {"exp"}) as log:
        output = run(pair)
    products = [call for call in log.calls if call.name in _PRODUCTS]
    notes = []
    if known is not None:
        classes = max(2, known.shape[1])
    item = _item_that_is(known, output)
    if item is None:
        item = _pick(output, products, classes)
    found = _logits_in(output, item, 2)
    outputs = found.shape[1]
    signs = _signs(found, log.calls)
    source = next((source for source in _SOURCES if signs.get(source)), None)
    if source is None and (signs["adds to one"] or signs["is a logarithm"]):
        notes.append(
            "The model's outputs are probabilities whose logits cannot be reached, so saliency is that of the "
            f"log-probabilities. {_PICK}"
        )
        return Head(outputs, item, "log" if signs["adds to one"] else None, tuple(notes))
    if source is not None or _has_width(found, classes):
        return Head(outputs, item, source, tuple(notes))
    if signs["has length one"]:
        raise NoLogitsError(f"The model's {outputs} outputs are an embedding of length 1. {_PICK}")
    is_hidden = any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())
    is_linear = bool(_of_size(products, found)) or (not classes and _ends_in_convolution(log.calls, found))
    if outputs > 1 and not (is_linear or is_hidden or is_classifier):
        raise NoLogitsError(
            f"The model's {outputs} outputs do not come from a linear layer, so they may be an embedding. {_PICK}"
        )
    return Head(outputs, item, None, tuple(notes))


def find_logits(output: Any, images: int) -> Tensor | None:
    """Take what has the shape of logits out of a model's output for that many images, if anything has.

    The output may be a tensor, a tuple that starts with the logits, a dict, or an object with ``.logits``.
    """
    if isinstance(output, Tensor):
        fits = output.is_floating_point() and output.shape[:1] == (images,) and set(output.shape[2:]) <= {1}
        return plain(output).reshape(images, -1) if fits else None
    if hasattr(output, "logits"):
        return find_logits(output.logits, images)
    if isinstance(output, Mapping):
        named = [output[key] for key in _KEYS if key in output]
        if not named and len(output) == 1:
            named = list(output.values())
        output = named
    if isinstance(output, tuple | list):  # a loss may come first
        first = next((item for item in output if item is not None and getattr(item, "ndim", 1) > 0), None)
        return find_logits(first, images)
    return None


def _logits_in(output: Any, item: int | str | None, images: int) -> Tensor:
    output = output if item is None else output[item]
    logits = find_logits(output, images)
    if logits is None:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise NoLogitsError(
            f"Could not find the class logits in the model's output, {found}. "
            f"Pass logits_fn=lambda module, images: ..., returning (images, classes) logits."
        )
    return logits


def _item_that_is(known: Tensor | None, output: Any) -> int | str | None:
    """Find the part of a tuple or a dict that has the values of the known logits."""
    if known is None or not isinstance(output, Mapping | tuple | list):
        return None
    for key in output if isinstance(output, Mapping) else range(len(output)):
        found = find_logits(output[key], 2) if isinstance(output[key], Tensor) else None
        if found is not None and found.shape == known.shape and (found - known).norm() <= 0.1 * known.norm():
            return key
    return None


def _pick(output: Any, products: Sequence[FunctionCall], classes: int | None) -> int | None:
    """Find the logits in a tuple: by the number of classes, or else as what leaves the model's last layer."""
    if not isinstance(output, tuple | list) or hasattr(output, "logits"):
        return None
    found = {place: rows for place, item in enumerate(output) if (rows := find_logits(item, 2)) is not None}
    if not found:
        return None
    places = [place for place, rows in found.items() if _has_width(rows, classes)] or list(found)
    # What a later layer reads is a feature.
    places = [place for place in places if not any(output[place] is call.argument for call in products)] or places
    first = places[0]
    rivals = [place for place in places if found[place].shape != found[first].shape]
    made = [place for place in places if any(output[place] is call.result for call in products)]
    if not rivals or (first in made and not set(rivals) & set(made)):
        return first
    widths = " and ".join(str(found[place].shape[1]) for place in (first, *rivals))
    raise NoLogitsError(f"Cannot tell which of the model's outputs are the logits: they are {widths} wide. {_PICK}")


def _ends_in_convolution(calls: Sequence[FunctionCall], logits: Tensor) -> bool:
    """Recognise a head that maps each class and then pools, as SqueezeNet's does. A backbone ends in a norm."""
    return any(call.name.startswith("conv") and call.result.shape[1] == logits.shape[1] for call in calls[-1:])


def _has_width(logits: Tensor, classes: int | None) -> bool:
    return max(2, logits.shape[1]) == classes


def _of_size(calls: Sequence[FunctionCall], logits: Tensor) -> list[FunctionCall]:
    return [call for call in calls if call.result.numel() == logits.numel() and call.result.shape[:1] == (len(logits),)]


def _candidates(calls: Sequence[FunctionCall], found: Tensor) -> dict[str, Tensor]:
    """What each of `_SOURCES` gives, in the shape of the model's output."""
    candidates = {}
    for source, (names, part) in _SOURCES.items():
        for call in _of_size([call for call in calls if call.name in names], found)[-1:]:
            candidates[source] = plain(part(call)).reshape(found.shape)
    return candidates


def _signs(found: Tensor, calls: Sequence[FunctionCall]) -> dict[str, bool]:
    """Test the output against each of `_SOURCES`, and for three properties of its rows, with one wait."""
    values = found.detach().float()
    rounding = max(1e-5, torch.finfo(found.dtype).eps)

    def near(one: Tensor, other: Tensor | float) -> Tensor:
        return ((one - other).abs() <= rounding).all()

    def gives_output(probabilities: Tensor) -> Tensor:
        return near(values, probabilities) | near(values.exp(), probabilities)

    has_columns = values.shape[1] > 1
    signs = {
        "adds to one": near(values.sum(1), 1) & (values >= 0).all() & has_columns,
        "is a logarithm": near(values.logsumexp(1), 0) & has_columns,
        "has length one": near(values.norm(dim=1), 1) & has_columns,
    }
    for source, candidate in _candidates(calls, found).items():
        logits = candidate.detach().float()
        is_softmax = gives_output(logits.softmax(1)) & has_columns
        signs[source] = (gives_output(logits.sigmoid()) | is_softmax) & ~near(values, logits)
    for call in _of_size([call for call in calls if call.name in _SQUASHES], found)[-1:]:
        result = plain(call.result).detach().float().reshape(values.shape)
        is_same = near(values.nan_to_num(2), result.nan_to_num(2))  # the two images may be broken ones
        signs["squash"] = is_same | near(values.exp(), result) | near(values, result.exp())
    return dict(zip(signs, torch.stack(list(signs.values())).tolist(), strict=True))
