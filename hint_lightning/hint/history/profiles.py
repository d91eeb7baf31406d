"""Find a run's first and last profiles, and sum up what lies between them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from hint_lightning.core.errors import StoreError
from hint_lightning.hint.history.curves import of_training
from hint_lightning.hint.history.layer_changes import has_diverged, layer_changes_between, unknown_layers
from hint_lightning.hint.history.summary import Summary
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.result.profile import Profile
from hint_lightning.hint.stats.changes import DIVERGED, ONE_SNAPSHOT, Change
from hint_lightning.hint.stats.image_scores import have_same_images
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Snapshot, time_unit

WITHOUT_PROFILE = "a snapshot was stored by a version that did not measure whole layers"
_START = "the start"


@dataclass(frozen=True)
class Profiled:
    """A snapshot of training, its profile, and its name in a sentence."""

    snapshot: Snapshot[LayerResult]
    profile: Profile
    moment: str


def first_profiled(history: BaseHistory[LayerResult]) -> Profiled | None:
    """What layers are compared with: the baseline, or else the first snapshot that has a profile."""
    baseline = history.baseline
    profile = Profile.of(baseline)
    if baseline is not None and profile is not None:
        return Profiled(baseline, profile, _START)
    return next(_read(history, _candidates(history)), None)


def last_profiled(history: BaseHistory[LayerResult]) -> Profiled | None:
    """The last snapshot of training that has a profile."""
    return next(_read(history, reversed(_candidates(history))), None)


def sum_up(history: BaseHistory[LayerResult], *, with_concepts: bool = True) -> Summary | None:
    """Judge a run from its first profile to its last one before any divergence; None if it has no profile."""
    first = first_profiled(history)
    if first is None:
        return None
    last = first
    divergence = None
    for found in _read(history, reversed(_candidates(history))):
        if not _has_diverged(found):
            last = found
            break
        divergence = found.moment
    if _has_diverged(first):
        divergence = first.moment
    is_alone = first.snapshot.stamp == last.snapshot.stamp
    if divergence and (is_alone or _has_diverged(first)):
        return Summary(layers=unknown_layers(first.profile.layers, DIVERGED), divergence=divergence)
    if is_alone:
        return Summary(layers=unknown_layers(last.profile.layers, ONE_SNAPSHOT, after=last.profile), end=last.profile)
    period = f"from {first.moment} to {last.moment}"
    if first.moment == last.moment:
        period = "from the first snapshot to the last"
    has_start = first.moment == _START and have_same_images(first.profile.images, last.profile.images)
    return Summary(
        period=period,
        layers=layer_changes_between(first.profile, last.profile),
        concepts=_concept_changes(first.snapshot, last.snapshot) if with_concepts and last.profile.measure else {},
        has_phrases=any(result.phrases for result in last.snapshot.values()),
        start=first.profile if has_start else None,
        end=last.profile,
        divergence=divergence,
    )


def _concept_changes(before: Snapshot[LayerResult], after: Snapshot[LayerResult]) -> Mapping[str, Mapping[str, Change]]:
    return {layer: result.changes_since(before[layer]) for layer, result in after.items() if layer in before}


def _has_diverged(found: Profiled) -> bool:
    return any(map(has_diverged, found.profile.layers.values()))


def _candidates(history: BaseHistory[LayerResult]) -> list[int]:
    return of_training(history.stamps, [index for index, stamp in enumerate(history.stamps) if not stamp.failure])


def _read(history: BaseHistory[LayerResult], indices: Iterable[int]) -> Iterator[Profiled]:
    unit = time_unit(history.stamps)
    for index in indices:
        if history.stamps[index] in history.without_shared:
            continue
        try:
            snapshot = history[index]
        except StoreError as error:
            history.note_unreadable(error)
            continue
        profile = Profile.of(snapshot)
        if profile is not None:
            moment = f"{unit} {getattr(snapshot.stamp, unit)}" if snapshot.step else _START
            yield Profiled(snapshot, profile, moment)
