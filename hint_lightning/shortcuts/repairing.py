"""Repair a copy of a model, and measure what that did."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError, check_count, describe, warn
from hint_lightning.core.isolation import isolated
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import BatchFn
from hint_lightning.data.feed import Feed
from hint_lightning.data.run_pass import run_pass
from hint_lightning.model.call import LogitsFn
from hint_lightning.model.network import Network
from hint_lightning.shortcuts.options import FEWEST_IMAGES, ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages, Quota
from hint_lightning.shortcuts.remedies import BackgroundRemedy, ColourRemedy, PatchRemedy, Remedy
from hint_lightning.shortcuts.result import Suspect
from hint_lightning.shortcuts.search import Search
from hint_lightning.shortcuts.tuning import tune

M = TypeVar("M", bound=nn.Module)

_HELD_OUT = 8  # one of so many images of each class, where there is no val_loader
_MOST_MEASURED = 1024
_ROWS = "its images as they are", "its images without the {}", "other classes as they are", "other classes with the {}"


@dataclass(frozen=True)
class Accuracies:
    """A model's accuracy on one suspect's class and on the others; NaN where there were no images.

    Attributes:
        own: On the class's images as they are.
        own_without: With the part covered, or on other classes' backgrounds.
        others: On the other classes' images as they are. Classes with an alarm are left out, unless all have one.
        others_with: With the part pasted in.
    """

    own: float
    own_without: float
    others: float
    others_with: float


@dataclass(frozen=True)
class RepairReport:
    """What a repair did, on images that it did not tune on.

    Attributes:
        suspects: The suspects that were repaired.
        before: The original model's accuracies, by each suspect's label.
        after: The repaired copy's accuracies, by the same labels.
        source: Which images were measured.
    """

    suspects: list[Suspect]
    before: dict[int, Accuracies]
    after: dict[int, Accuracies]
    source: str

    def __str__(self) -> str:
        lines = [f"Accuracy on {self.source}" if self.suspects else "Nothing was repaired."]
        for suspect in self.suspects:
            lines.append(f"{suspect.name!a:<38} before   after")
            for row, before, after in zip(
                _ROWS, astuple(self.before[suspect.label]), astuple(self.after[suspect.label]), strict=True
            ):
                lines.append(f"  {row.format(suspect.cause):<36} {before:6.1%}  {after:6.1%}".replace("nan%", "   -"))
        return "\n".join(lines)


def repair(
    model: M,
    loader: Iterable[Any],
    suspects: Suspect | Sequence[Suspect],
    *,
    val_loader: Iterable[Any] | None = None,
    steps: int = 400,
    step_size: float = 1.0,
    max_images: int | None = 4096,
    seed: int = 0,
    batch_fn: BatchFn | None = None,
    logits_fn: LogitsFn | None = None,
    layouts: dict[str, str] | None = None,
    progress: bool = True,
) -> M:
    """Make a copy of the model that no longer relies on the suspects' shortcuts.

    The copy is fine-tuned on images in which every class has the suspected marks or backgrounds equally often.

    Args:
        model: The classifier. It is never changed.
        loader: Labelled training batches, without random augmentation. It is read once.
        suspects: From `find_shortcuts` or `ShortcutCallback`. Those without an alarm are passed over.
        val_loader: Batches to measure on. By default, one image in eight is set aside from ``loader``.
        steps: How many batches of 32 images to tune on.
        step_size: A factor on the learning rate, which is worked out from how sensitive the model is.
        max_images: How many of the loader's images to hold on the model's device; None for all.
        seed: Fixes every random choice.
        batch_fn: As for `find_shortcuts`.
        logits_fn: As for `find_shortcuts`.
        layouts: As for `find_shortcuts`.
        progress: Show a progress bar, and print the report.

    Returns:
        The copy. Its attribute ``repair_report`` is a `RepairReport`.

    Example:
        >>> from hint_lightning import find_shortcuts, repair
        >>> from hint_lightning.synthetic import toy
        >>> model, loader = toy.network(tagged=True), toy.loader(tagged=True)  # it knows red by its tag
        >>> repaired = repair(model, loader, find_shortcuts(model, loader), steps=100, progress=False)
        >>> images, labels = toy.loader(seed=1).dataset[::4]  # red images without a tag
        >>> [bool((own(images).argmax(1) == labels).float().mean() > 0.8) for own in (model, repaired)]
        [False, True]
    """
    check_count("steps", steps)
    if not isinstance(step_size, int | float) or not 0 < step_size < math.inf:
        raise ConfigurationError(f"step_size must be a positive number; got {step_size!r}.")
    alarms = _alarms(suspects)
    layer = alarms[0].layer if alarms else None
    options = ShortcutOptions(layer, None, max_images, seed, batch_fn, logits_fn, layouts)
    with isolated():
        repaired = _copy(model)
        if alarms:
            report = _repair(model, repaired, alarms, (loader, val_loader), options, steps, step_size, progress)
        else:
            warn("No suspect has an alarm, so repair returns an unchanged copy.")
            report = RepairReport([], {}, {}, "no images")
    vars(repaired)["repair_report"] = report
    if progress:
        print(report)
    return repaired


def _repair(
    model: nn.Module,
    repaired: nn.Module,
    alarms: list[Suspect],
    loaders: tuple[Iterable[Any], Iterable[Any] | None],
    options: ShortcutOptions,
    steps: int,
    step_size: float,
    progress: bool,
) -> RepairReport:
    labels = [suspect.label for suspect in alarms]
    random = np.random.default_rng(options.seed)
    original, kept = _read(model, loaders[0], options, labels, options.max_images or 2**31)
    for suspect in alarms:
        if not FEWEST_IMAGES <= (count := int((kept.labels == suspect.label).sum())) < len(kept.labels):
            raise ConfigurationError(
                f"To repair class {suspect.name!r}, the loader needs at least {FEWEST_IMAGES} of its images, and some "
                f"of other classes. It has {count} among {len(kept.labels)}."
            )
    if loaders[1] is None:
        kept, held_out = _set_aside(kept)
        source = f"{len(held_out.labels)} images set aside from the loader; the original may have trained on them"
    else:
        held_out = _read(model, loaders[1], options, labels, _MOST_MEASURED)[1]
        source = f"{len(held_out.labels)} images of val_loader"
    kinds = {"patch": PatchRemedy, "background": BackgroundRemedy, "colour": ColourRemedy}
    remedies = [kinds[suspect.cause](suspect, original, kept, random) for suspect in alarms]
    for remedy in remedies:
        if not isinstance(remedy, BackgroundRemedy):
            rows = np.flatnonzero(kept.labels == remedy.suspect.label)
            kept.pictures.index_copy_(0, from_host(rows, original.device), remedy.without(kept, rows))
    tuned = original.of_copy(repaired)
    with _trainable(repaired):
        tune(tuned, kept, remedies, random, steps=steps, step_size=step_size, progress=progress)
    before, after = _measure([original, tuned], held_out, remedies)
    return RepairReport([replace(suspect, exhibit=None) for suspect in alarms], before, after, source)


def _alarms(suspects: Suspect | Sequence[Suspect]) -> list[Suspect]:
    listed = list(suspects) if isinstance(suspects, Iterable) else [suspects]
    if strays := [one for one in listed if not isinstance(one, Suspect)]:
        raise ConfigurationError(f"suspects must be what find_shortcuts returns; got a {type(strays[0]).__name__}.")
    return list({suspect.label: suspect for suspect in listed if suspect.alarm}.values())


def _copy(model: M) -> M:
    try:
        return copy.deepcopy(model)
    except (RuntimeError, TypeError) as error:
        raise ConfigurationError(
            f"repair works on a copy, and copy.deepcopy cannot copy this model ({describe(error)}). Pass the network "
            f"inside it, or a new instance with its state_dict."
        ) from error


def _read(
    model: nn.Module, loader: Iterable[Any], options: ShortcutOptions, labels: list[int], limit: int
) -> tuple[Passes, KeptImages]:
    quota = Quota(limit, limit, labels, limit // 4 // len(labels), options.seed)
    found, _ = run_pass(_Gathering(Network(model), options, Feed(loader, Ranks()), quota=quota), loader)
    return found["passes"], found["kept"]


class _Gathering(Search):
    """Keeps images as a search does, and tries none of them."""

    def finish(self, ranks: Ranks) -> tuple[dict[str, Any], list[str]]:
        kept = self.gather(ranks)
        return {"passes": self.passes, "kept": kept}, kept.notes


def _set_aside(kept: KeptImages) -> tuple[KeptImages, KeptImages]:
    by_class = np.argsort(kept.labels, kind="stable")
    aside = np.sort(by_class[_HELD_OUT - 1 :: _HELD_OUT])
    tuned, measured = (
        KeptImages(*kept.take(rows), kept.labels[rows], kept.counts, [])
        for rows in (np.setdiff1d(by_class, aside), aside)
    )
    return tuned, measured


@contextmanager
def _trainable(model: nn.Module) -> Iterator[None]:
    """Free every weight, in eval mode; afterwards all is as it was but their values."""
    modes = [(module, module.training) for module in model.modules()]
    weights = [(weight, weight.requires_grad) for weight in model.parameters() if weight.is_floating_point()]
    for module, _ in modes:
        module.training = False
    for weight, _ in weights:
        weight.requires_grad_(True).grad = None
    yield
    for module, training in modes:
        module.training = training
    for weight, requires_grad in weights:
        weight.requires_grad_(requires_grad)


def _measure(models: list[Passes], images: KeptImages, remedies: list[Remedy]) -> list[dict[int, Accuracies]]:
    """Give each model's accuracies, on the same edited images."""
    found: list[dict[int, Accuracies]] = [{} for _ in models]
    unsuspected = ~np.isin(images.labels, [remedy.suspect.label for remedy in remedies])

    def hits(pictures: Tensor, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros((len(models), 0))
        return torch.stack([passes.predict(pictures) for passes in models]).cpu().numpy() == images.labels[rows]

    plain = hits(images.pictures, np.arange(len(images.labels)))
    for remedy in remedies:
        is_own = images.labels == remedy.suspect.label
        own = np.flatnonzero(is_own)
        others = np.flatnonzero(unsuspected if unsuspected.any() else ~is_own)
        without = hits(remedy.without(images, own), own) if len(own) else plain[:, own]
        pasted = hits(remedy.with_part(*images.take(others)), others) if len(others) else plain[:, others]
        for accuracies, *rows in zip(found, plain[:, own], without, plain[:, others], pasted, strict=True):
            accuracies[remedy.suspect.label] = Accuracies(*(float(r.mean()) if len(r) else math.nan for r in rows))
    return found
