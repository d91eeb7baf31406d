"""Which of a batch's tensors are its labels, as the step's own loss or metric shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hint_lightning.data.batches import IMAGES, LABELS, named
from hint_lightning.data.labels import is_label_column
from hint_lightning.data.subclasses import plain
from hint_lightning.model.step.losses import Loss, LossWatcher

Path = tuple[int | str, ...]  # the indices and keys that lead to a tensor in a batch


@dataclass(frozen=True)
class LabelUse:
    """What a step does with labels.

    Attributes:
        path: Where they are in the batch; None if the step does not show that.
        column: Their column, where that tensor holds the labels of several heads.
        loss: The one that takes them, if it is one of torch's.
        other_widths: The widths of predictions that are trained on something else than the batch's classes.
    """

    path: Path | None = None
    column: int | None = None
    loss: Loss | None = None
    other_widths: frozenset[int] = frozenset()

    @property
    def is_unusual(self) -> bool:
        """Whether the labels are others than the data set's own ``targets`` and ``classes`` are likely to be of."""
        return self.path is not None and (self.column is not None or self.path[-1] not in (1, *LABELS))

    def put_first(self, batch: Any) -> Any:
        """Give a batch the form in which those labels are found, with -1 where the loss ignores one."""
        if self.path is None:
            return batch
        labels = self._labels(batch)
        if isinstance(batch, Mapping):
            others = {key: value for key, value in batch.items() if key not in LABELS or not is_label_column(value)}
            return {IMAGES[0]: _images_of(batch, self.path), **others, LABELS[0]: labels}
        rest = [item for place, item in enumerate(batch) if place > 0 and (place,) != self.path]
        return [batch[0], labels, *(item for item in rest if not is_label_column(item))]

    def _labels(self, batch: Any) -> Tensor:
        labels = batch
        for key in self.path or ():
            labels = labels[key]
        labels = plain(labels) if self.column is None else plain(labels)[:, self.column]
        if self.loss is None:
            return labels
        if self.loss.task == "several" and labels.is_floating_point() and labels.numel() == len(labels):
            return labels.round()  # a soft yes or no
        if (
            self.loss.ignored is not None
            and self.loss.ignored >= 0
            and self.loss.target.shape[1:] != (self.loss.width,)
        ):
            return labels.long().masked_fill(labels == self.loss.ignored, -1)
        return labels


def find_label_use(watcher: LossWatcher, batch: Any) -> LabelUse:
    """Take the target of the first loss that is in the batch, or else the only column of labels that the step read."""
    tensors = _tensors(batch)
    images = max((tensor.ndim for tensor in tensors.values()), default=0)
    candidates = {path: tensor for path, tensor in tensors.items() if path[0] != 0 and 0 < tensor.ndim <= images}
    other_widths = set()
    for loss in watcher.losses:
        found = _source_of(loss.target, candidates)
        if found is not None and loss.task != "regression":
            return LabelUse(*found, loss)
        if loss.ends is not None:
            other_widths.add(loss.width)
    columns = [path for path, tensor in candidates.items() if is_label_column(tensor)]
    read = [path for path in columns if id(candidates[path]) in watcher.read]
    is_telling = len(columns) > 1 and len(read) == 1 and _could_all_be_labels(batch, read[0])
    return LabelUse(read[0] if is_telling else None, other_widths=frozenset(other_widths))


def _could_all_be_labels(batch: Any, path: Path) -> bool:
    """Say whether no key has already named another column as the labels."""
    return not isinstance(batch, Mapping) or path[-1] in LABELS or named([batch], LABELS) is None


def _source_of(target: Tensor, candidates: Mapping[Path, Tensor]) -> tuple[Path, int | None] | None:
    """Find the tensor, or the column of one, that a loss's target is a copy of. Usual names are tried first."""
    paths = sorted(candidates, key=lambda path: path[-1] not in LABELS)
    for path in paths:
        if _is_copy(target, candidates[path]):
            return path, None
    for path in paths:
        tensor = candidates[path]
        if tensor.ndim == 2 and len(tensor) == target.numel():
            matches = (plain(tensor).to(target) == target.reshape(-1, 1)).all(0).nonzero()[:, 0].tolist()
            if matches:
                return path, matches[0]
        if tensor.ndim == 1 and target.ndim == 2 and target.shape[1] > 1 and _is_copy(target.argmax(1), tensor):
            return path, None  # the step has made them one-hot, and perhaps smoothed them
    return None


def _is_copy(target: Tensor, tensor: Tensor) -> bool:
    if target.numel() != tensor.numel() or tensor.layout != torch.strided:
        return False
    own = plain(tensor).to(target.device).flatten().float()
    return torch.allclose(own, target.flatten().float(), rtol=0, atol=0.01, equal_nan=True)


def _tensors(batch: Any, path: Path = ()) -> dict[Path, Tensor]:
    """The tensors of a tuple or a dict, and of the dicts in it."""
    if isinstance(batch, Tensor):
        return {path: batch} if path else {}
    if isinstance(batch, Mapping) and len(path) < 2:
        items = list(batch.items())
    elif isinstance(batch, tuple | list) and not path:
        items = list(enumerate(batch))
    else:
        return {}
    return {own: tensor for key, value in items for own, tensor in _tensors(value, (*path, key)).items()}


def _images_of(batch: Mapping[str, Any], labels: Path) -> Any:
    """A dict's images: under a usual key, or else its tensor with the most axes."""
    found = named([batch], IMAGES)
    others = [tensor for path, tensor in _tensors(batch).items() if path != labels]
    return max(others, key=lambda tensor: tensor.ndim, default=None) if found is None else found
