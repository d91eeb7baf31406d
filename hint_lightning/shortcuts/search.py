"""One search for shortcuts, from a loader's batches to the result."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from hint_lightning.concepts.finding import find_class_names
from hint_lightning.concepts.witness import LabelWitness
from hint_lightning.concepts.wordnet import in_words
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.options import from_keywords
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, MissingPartError, pair_of, read_inputs, split_batch, split_inputs
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import checked_slots, refuse_rival_labels
from hint_lightning.data.run_pass import NoImagesError, Observer, run_pass
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.reader import StepReader
from hint_lightning.shortcuts.analysis import analyse
from hint_lightning.shortcuts.options import FEWEST_IMAGES, MOST_IMAGES, ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import ImagePool, KeptImages, Quota
from hint_lightning.shortcuts.result import ShortcutResult, Suspect
from hint_lightning.shortcuts.turns import Turn, turns_needed


class Search(Observer):
    """Keeps a few images of each class, and tries them once the pass has ended.

    Args:
        network: The user's model.
        options: The user's options.
        feed: Follows the pass.
        step: Reads the Trainer's steps, if there are any. The weights are then copied at the first batch.
        quota: Which images to keep, in place of those that a search needs.
        turn: Which classes to examine, if there are too many for one search.
    """

    def __init__(
        self,
        network: Network,
        options: ShortcutOptions,
        feed: Feed,
        step: StepReader | None = None,
        *,
        quota: Quota | None = None,
        turn: Turn | None = None,
    ) -> None:
        self._follower = Follower(network.with_logits_fn(options.logits_fn), step, options.request)
        self._options = options
        self._feed = feed
        self._witness = LabelWitness(feed)
        self._keeps_weights = step is not None
        self._quota = quota
        self._turn = turn or Turn()
        self._due: list[int] = []
        self._example: Tensor | None = None

    def check(self, batch: Any) -> None:
        if self._example is None:
            self.add(batch)
            if self._example is not None:
                self._witness.check(self.passes.classes, Ranks())

    def check_training_batch(self, batch: Any) -> None:
        with suppress(MissingPartError):
            self._begin(batch, split_batch(batch, self._options.batch_fn))

    def add(self, batch: Any) -> None:
        labelled = self._follower.labelled(batch)
        read = split_batch(labelled, self._options.batch_fn)
        if not len(read):
            return
        if self._example is None:
            self._begin(batch, read)
            checked_slots(read.labels, self.passes.classes)
            if self._options.batch_fn is None:
                refuse_rival_labels(labelled, self.passes.classes)
            if self._keeps_weights:
                self.passes.network = self.passes.network.with_present_weights()
        (read,) = self._follower.read(batch, [read])
        places = read.without_left_out(self._feed.advance(len(read)))
        self._witness.add(places, read.labels)
        if read.left_out is None or not read.left_out.all():
            self._pool.add(read, places)

    def gather(self, ranks: Ranks) -> KeptImages:
        """End the pass, and give the images of all ranks. This is a collective call."""
        examples = ranks.gather(None if self._example is None else self._example.cpu())
        example = next((one for one in examples if one is not None), None)
        if example is None:
            raise NoImagesError
        if self._example is None:  # this rank had no batch
            self._begin(example, read_inputs(example))
        self._witness.check(self.passes.classes, ranks)
        kept = self._pool.gather(ranks)
        del self._pool
        return kept

    def finish(self, ranks: Ranks) -> tuple[dict[str, ShortcutResult], list[str]]:
        kept = self.gather(ranks)
        # Every rank does the work. One that only waited could exceed the process group's timeout and end the training.
        result, notes = analyse(self.passes, kept, self._options, self._due)
        result = ranks.gather(result if ranks.rank == 0 else None)[0] or result
        return {"result": result}, [*self._follower.closing_notes(), *notes]

    def _begin(self, batch: Any, read: Batch) -> None:
        self._follower.begin(batch, [read])
        self._example = pair_of(split_inputs(self._follower.example)[0])  # type: ignore[assignment]
        assert self._example is not None
        names = in_words(find_class_names(self._feed.loader, self._follower.network.model))
        self.passes = Passes(self._follower.network, self._example, self._options, names)
        limit = self._options.limit(self.passes.pictures(self._example)[0].nbytes)
        wanted = sorted(set(self._options.classes or range(self.passes.classes)))
        self.turns = turns_needed(len(wanted), limit)
        self._due = self._turn.due(wanted, limit) if self.turns > 1 else list(self._options.classes or ())
        head_start = max(FEWEST_IMAGES, min(MOST_IMAGES, limit * 3 // 4 // max(1, len(self._due))))
        quota = self._quota or Quota(limit, MOST_IMAGES, self._due, head_start, self._options.seed)
        self._pool = ImagePool(self.passes, quota, self._feed.total)


def find_shortcuts(model: nn.Module, loader: Iterable[Any], layer: str | None = None, **options: Any) -> list[Suspect]:
    """Look for classes that the model recognises by a mark, a background or a colour cast. It is left as it was.

    Args:
        model: An image classifier. It runs on its own device.
        loader: Labelled batches of ``(images, channels, H, W)``, without random augmentation. They must come from the
            same source as the training images, so that they have the shortcut too. With more classes than fit into
            ``max_images``, at 8 images each, it is read several times.
        layer: Where reliance is measured. By default, the last stage with at least 7 x 7 positions.
        **options: ``classes``, the indices of the classes to examine, by default all; ``max_images``, how many images
            to hold on the model's device, by default 1,024 and at most 32 of a class; and ``seed``, ``batch_fn``,
            ``logits_fn`` and ``layouts``, as for `HintCallback`.

    Returns:
        A suspect for each class: the alarms first, and then by strength. A warning names any class that has none.

    Example:
        >>> from hint_lightning import find_shortcuts
        >>> from hint_lightning.synthetic import toy
        >>> suspects = find_shortcuts(toy.network(tagged=True), toy.loader(tagged=True))  # red images have a tag
        >>> [suspect.name for suspect in suspects if suspect.alarm]
        ['red']
        >>> any(suspect.alarm for suspect in find_shortcuts(toy.network(), toy.loader()))
        False
    """
    settings = from_keywords(ShortcutOptions, {"layer": layer, **options})
    settings.check_names(model)
    search = Search(Network(model), settings, Feed(loader, Ranks()))
    results = [run_pass(search, loader)[0]["result"]]
    if results[0].waiting and isinstance(loader, Iterator):
        raise ConfigurationError(
            f"The classes need {search.turns} passes, and an iterator can be read only once. Pass a DataLoader or a "
            f"list, or choose some with classes=."
        )
    for number in range(1, search.turns if results[0].waiting else 1):
        search = Search(Network(model), settings, Feed(loader, Ranks()), turn=Turn(number))
        results.append(run_pass(search, loader)[0]["result"])
    suspects = {suspect.label: suspect for result in results for suspect in result.suspects}
    return sorted(suspects.values(), key=lambda suspect: (not suspect.alarm, -suspect.strength, suspect.label))
