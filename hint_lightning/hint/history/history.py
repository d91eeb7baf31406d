"""A run of HINT snapshots, read over time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError, StoreError, unknown_name, warn
from hint_lightning.hint.history.comparison import Comparison, compare_curves
from hint_lightning.hint.history.curves import BASELINE, Curves, of_training
from hint_lightning.hint.history.digest import Digest, digest_of
from hint_lightning.hint.history.emergence import PRESENT, Event, find_courses, find_events
from hint_lightning.hint.history.layer_changes import LayerChange, layer_changes_between, unknown_layers
from hint_lightning.hint.history.onset import Onset, find_onsets
from hint_lightning.hint.history.order import Order, emergence_order
from hint_lightning.hint.history.profiles import WITHOUT_PROFILE, Profiled, first_profiled, last_profiled, sum_up
from hint_lightning.hint.history.summary import Summary
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.result.profile import Profile
from hint_lightning.hint.result.score import SCORE_NAMES
from hint_lightning.hint.stats.changes import ONE_SNAPSHOT, WITHOUT_READABILITY, Change, unknown
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record, Snapshot, Stamp

if TYPE_CHECKING:
    import pandas

_READERS = 4


@dataclass(frozen=True)
class _Row:
    """A row of a layer's curves, with its place in the history."""

    place: int
    stamp: Stamp
    digest: Digest


class History(BaseHistory[LayerResult]):
    """A run's snapshots, oldest first, and what they say about its layers and concepts over time.

    ``history[-1][layer]`` is a layer's last `LayerResult`, and ``history.baseline`` is the snapshot of the model before
    training. Get a history from `HintCallback.history` or `load_history`.

    Example:
        >>> from hint_lightning import HintCallback
        >>> from hint_lightning.synthetic import toy
        >>> hint = HintCallback("net.colours", toy.HIERARCHY)
        >>> toy.fit(hint)  # the network starts colour-blind
        >>> history = hint.history
        >>> len(history), history.layers
        (2, ['net.colours'])
        >>> history.layer_changes()["net.colours"].verdict
        'stronger'
        >>> history.changes("net.colours")["warm"].verdict
        'stronger'
        >>> history.emergence("net.colours")["warm"]  # by the end of epoch 0
        0
        >>> [event.kind for event in history.events("net.colours") if event.concept == "warm"]
        ['emerged']
        >>> history.order("net.colours").verdict
        'together'
        >>> history.onsets("net.colours")["warm"].readable
        0
        >>> history.curves("net.colours").scores["readability"].shape  # snapshots, concepts
        torch.Size([2, 6])
        >>> history.to_dataframe().query("concept == 'warm'")["readability"].round(1).tolist()
        [1.0, 1.0]
    """

    method = "hint"
    result_type = LayerResult

    def __init__(self) -> None:
        super().__init__()
        self._digests: dict[tuple[int, Stamp], dict[str, Digest]] = {}
        self._hierarchies: dict[str, ConceptHierarchy] = {}  # by fingerprint, so one copy serves the whole run

    def append(self, snapshot: Snapshot[LayerResult]) -> None:
        """Add a snapshot and write it. Its curves outlive it even if it cannot be written."""
        self._digests[len(self), snapshot.stamp] = self._digest(snapshot)
        super().append(snapshot)

    @property
    def layers(self) -> list[str]:
        """The names of the layers that have the full analysis in any snapshot."""
        self._digest_all()
        return list(dict.fromkeys(layer for index in range(len(self)) for layer in self._digest_at(index)))

    def curves(self, layer: str, *, baseline: bool = False) -> Curves:
        """Gather a layer's scores over the course of training.

        Failed snapshots are left out, and so are test runs and validations after training, unless there are no others.
        With ``baseline``, the `baseline` comes first, in place of any snapshot from before training.
        """
        indices = [index for index in range(len(self)) if layer in self._digest_at(index)]
        if not indices:
            raise unknown_name("layer", layer, self.layers)
        indices = of_training(self.stamps, indices)
        hierarchy = self._hierarchies[self._digest_at(indices[-1])[layer].fingerprint]
        rows = [_Row(index, self.stamps[index], self._digest_at(index)[layer]) for index in indices]
        first = self.baseline if baseline else None
        if first and layer in first and first[layer].hierarchy.concepts == hierarchy.concepts:
            later = [row for row in rows if row.stamp.step > first.step]
            rows = [_Row(BASELINE, first.stamp, self._digest(first)[layer]), *later]
        rows = [row for row in rows if self._hierarchies[row.digest.fingerprint].concepts == hierarchy.concepts]
        places = [row.place for row in rows]
        lift, top_reliance = torch.stack([row.digest.use for row in rows], dim=1)
        return Curves(
            hierarchy=hierarchy,
            stamps=[row.stamp for row in rows],
            indices=places,
            scores=dict(zip(SCORE_NAMES, torch.stack([row.digest.scores for row in rows], dim=1), strict=True)),
            top=torch.stack([row.digest.top for row in rows]),
            read=_Reader(self, layer, places),
            use={"lift": lift, "top_reliance": top_reliance},
            phrases=rows[-1].digest.phrases,
        )

    def layer_changes(
        self, since: int | Snapshot[LayerResult] | None = None, until: int | Snapshot[LayerResult] | None = None
    ) -> dict[str, LayerChange]:
        """Say, for each layer, whether a probe reads the labels from it better or worse, and how far it has moved.

        It covers every stage of the network, or the layers that were named. The arguments are those of `changes`.
        """
        before = self._snapshot_or(since, first_profiled)
        after = self._snapshot_or(until, last_profiled)
        then = Profile.of(before)
        now = Profile.of(after)
        if then is None or now is None:
            known = now or then
            failure = before.failure or after.failure
            reason = f"a snapshot has no results: {failure}" if failure else WITHOUT_PROFILE
            return unknown_layers(known.layers if known else self.layers, reason, then, now)
        if before.stamp == after.stamp and not isinstance(since, Snapshot) and not isinstance(until, Snapshot):
            return unknown_layers(now.layers, ONE_SNAPSHOT, after=now)
        return layer_changes_between(then, now)

    def summary(self) -> str:
        """Give the closing text, which is printed at the end of ``fit``. It works on a run that was killed, too.

        It says what happened to each layer, whether a probe beats the model's own head, which concepts moved most, and
        what to look at next.
        """
        found = sum_up(self)
        if found is not None:
            return str(found)
        if self.layers:
            concepts = {layer: self.changes(layer) for layer in self.layers}
            return str(Summary(layers=self.layer_changes(), concepts=concepts))
        failures = [stamp.failure for stamp in self.stamps if stamp.failure]
        return " ".join(["No snapshot has results.", *failures[-1:]])

    def changes(
        self,
        layer: str,
        since: int | Snapshot[LayerResult] | None = None,
        until: int | Snapshot[LayerResult] | None = None,
    ) -> dict[str, Change]:
        """Say, for each concept, whether its readability got stronger or weaker, by a paired test.

        Args:
            layer: The layer's name.
            since: A snapshot or its index. By default the `baseline`, or without one the first snapshot.
            until: A later snapshot or its index. By default, the last snapshot of training that has results.
        """
        curves = self.curves(layer, baseline=True)
        if since is None and until is None:
            return curves.changes(0, -1)
        before = self._at(curves.indices[0]) if since is None else self._snapshot(since)
        after = self._at(curves.indices[-1]) if until is None else self._snapshot(until)
        if failure := before.failure or after.failure:
            return unknown(curves.hierarchy, f"a snapshot has no results: {failure}")
        if before.stamp == after.stamp and not isinstance(since, Snapshot) and not isinstance(until, Snapshot):
            return unknown(curves.hierarchy, ONE_SNAPSHOT, before[layer], after[layer])
        return after[layer].changes_since(before[layer])

    def events(self, layer: str, *, threshold: float = PRESENT) -> list[Event]:
        """List the events of a layer: that a concept was there from the start, emerged, was lost or returned.

        `emergence` says when a concept counts as present, and what ``threshold`` is.
        """
        curves = self._judged(layer)
        rows = {index: row for row, index in enumerate(self.curves(layer).indices)}
        return [replace(event, row=rows.get(curves.indices[event.row], 0)) for event in find_events(curves, threshold)]

    def emergence(self, layer: str, *, threshold: float = PRESENT) -> dict[str, int | None]:
        """Map each concept to the epoch at which it was first present, or None.

        Present means a readability of at least ``threshold``, among its siblings too, that is above chance at the 5%
        level, corrected for the number of concepts. After the start it must also have grown stronger. See `events`.
        """
        curves = self._judged(layer)
        epochs: dict[str, int | None] = {}
        for concept, course in find_courses(curves, threshold).items():
            epochs[concept] = None if course.arrival is None else curves.stamps[course.arrival].epoch
        return epochs

    def order(self, layer: str, *, threshold: float = PRESENT) -> Order:
        """Say whether coarse concepts became readable in a layer before the fine ones under them."""
        return emergence_order(self._judged(layer), threshold)

    def onsets(self, layer: str, *, threshold: float = PRESENT) -> dict[str, Onset]:
        """Say, for each concept, whether it became readable in this layer before the network began to use it.

        Readable is as in `emergence`. Used means that its classes' logits are at least log(2) higher on their own
        images than on others, and that its top ten neurons in this layer have a reliance of at least 0.05 together.
        """
        return find_onsets(self._judged(layer), threshold)

    def compare(
        self, other: "History", layer: str, other_layer: str | None = None, *, threshold: float = PRESENT
    ) -> list[Comparison]:
        """Say for each concept whether another run learned it earlier or later, and ends stronger or weaker.

        Args:
            other: The history of a run that probed the same images.
            layer: The layer's name in this run.
            other_layer: Its name in the other run, if that differs.
            threshold: The readability from which a concept counts as present.

        Example:
            >>> from hint_lightning import HintCallback
            >>> from hint_lightning.synthetic import toy
            >>> trained, frozen = (HintCallback("net.colours", dirpath=name) for name in ("trained", "frozen"))
            >>> toy.fit(trained)
            >>> toy.fit(frozen, learning_rate=0)
            >>> red = frozen.history.compare(trained.history, "net.colours")[0]
            >>> red.concept, red.timing, red.strength
            ('red', 'gained', 'stronger')
        """
        return compare_curves(self._judged(layer), other._judged(other_layer or layer), threshold)

    def to_dataframe(self, *, baseline: bool = False) -> "pandas.DataFrame":
        """Give one row for each snapshot, layer and concept, with the fields of `Score`.

        ``snapshot`` is the index in the history. With ``baseline``, the `baseline` comes first, as -1. A failed
        snapshot has no rows. A run with phrases also has the column ``model_labelled``.
        """
        import pandas

        parts = [(index, self.stamps[index], self._digest_at(index)) for index in range(len(self))]
        if baseline and self.baseline:
            parts.insert(0, (BASELINE, self.baseline.stamp, self._digest(self.baseline)))
        rows = []
        phrases: set[str] = set()
        for index, stamp, digests in parts:
            for layer, digest in digests.items():
                phrases.update(digest.phrases)
                concepts = self._hierarchies[digest.fingerprint].concepts
                for concept, scores in zip(concepts, digest.scores.T.tolist(), strict=True):
                    rows.append([index, stamp.epoch, stamp.step, stamp.stage, layer, concept, *scores])
        keys = ["snapshot", "epoch", "step", "stage", "layer", "concept"]
        readability_first = sorted(SCORE_NAMES, key=lambda name: not name.startswith("readability"))
        frame = pandas.DataFrame(rows, columns=[*keys, *SCORE_NAMES])[[*keys, *readability_first]]
        if phrases:
            frame = frame.assign(model_labelled=frame["concept"].isin(phrases))
        return frame

    def _judged(self, layer: str) -> Curves:
        curves = self.curves(layer, baseline=True)
        if not curves.has_readability:  # an empty list of events could not say so itself
            warn(f"What became of the concepts in {layer} is unknown: {WITHOUT_READABILITY}.")
        return curves

    def _at(self, place: int) -> Snapshot[LayerResult]:
        """The snapshot at one of `Curves.indices`."""
        if place == BASELINE and self.baseline:
            return self.baseline
        return self[place]

    def _snapshot(self, given: int | Snapshot[LayerResult]) -> Snapshot[LayerResult]:
        """The snapshot that the user means."""
        if isinstance(given, Snapshot):
            return given
        if given not in range(-len(self), len(self)):
            raise ConfigurationError(f"since and until take a snapshot, or its index below {len(self)}; got {given!r}.")
        return self[int(given)]

    def _snapshot_or(
        self, given: int | Snapshot[LayerResult] | None, default: Callable[["History"], Profiled | None]
    ) -> Snapshot[LayerResult]:
        """The snapshot that the user means, or else the default one, or else an empty one."""
        if given is not None:
            return self._snapshot(given)
        found = default(self)
        return found.snapshot if found else Snapshot({})

    def _digest_all(self) -> None:
        """Read a long run's snapshots side by side, as most of that work needs no lock on Python."""

        def digest(index: int) -> None:
            with suppress(StoreError):  # `_digest_at` tells of it
                self._digests[index, self.stamps[index]] = self._read_digest(index)

        unread = [index for index, stamp in enumerate(self.stamps) if (index, stamp) not in self._digests]
        if len(unread) > _READERS:
            digest(unread.pop())  # this one is read whole, for the hierarchy
            with ThreadPoolExecutor(_READERS) as readers:
                list(readers.map(digest, unread))

    def _digest_at(self, index: int) -> dict[str, Digest]:
        key = index, self.stamps[index]
        if key not in self._digests:
            try:
                self._digests[key] = self._read_digest(index)
            except StoreError as error:
                if self.note_unreadable(error):
                    warn(str(error))
                return {}
        return self._digests[key]

    def _digests_to_store(self, snapshot: Snapshot[LayerResult]) -> dict[str, Record]:
        return {layer: digest_of(result).to_record() for layer, result in snapshot.items()}

    def _read_digest(self, index: int) -> dict[str, Digest]:
        """Take a snapshot's digests from its file. It is read whole if it has none, or a hierarchy that is new here."""
        records = self._stored_digests(index) if self._hierarchies else None
        if records is not None:
            digests = {layer: Digest.from_record(record) for layer, record in records.items()}
            if all(digest.fingerprint in self._hierarchies for digest in digests.values()):
                return digests
        return self._digest(self[index])

    def _digest(self, snapshot: Snapshot[LayerResult]) -> dict[str, Digest]:
        digests = {layer: digest_of(result) for layer, result in snapshot.items()}
        for layer, digest in digests.items():
            self._hierarchies.setdefault(digest.fingerprint, snapshot[layer].hierarchy)
        return digests


@dataclass(frozen=True)
class _Reader:
    """Fetches the results behind a layer's curves. Paired tests need each image's score, which stays on disk."""

    history: History
    layer: str
    indices: list[int]

    def __call__(self, row: int) -> LayerResult | None:
        try:
            snapshot = self.history._at(self.indices[row])
        except StoreError:
            return None
        return snapshot[self.layer] if snapshot else None
