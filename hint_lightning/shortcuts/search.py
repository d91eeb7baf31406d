"""One search for shortcuts, from a loader's batches to the result."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from hint_lightning.concepts.finding import find_class_names
from hint_lightning.concepts.wordnet import in_words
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
from hint_lightning.shortcuts.options import MOST_IMAGES, ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import ImagePool, KeptImages, Quota
from hint_lightning.shortcuts.result import ShortcutResult, Suspect


class Search(Observer):
    """Keeps a few images of each class, and tries them once the pass has ended.

    Args:
        network: The user's model.
        options: The user's options.
        feed: Follows the pass.
        step: Reads the Trainer's steps, if there are any. The weights are then copied at the first batch.
        quota: Which images to keep, in place of those that a search needs.
    """

    def __init__(
        self,
        network: Network,
        options: ShortcutOptions,
        feed: Feed,
        step: StepReader | None = None,
        *,
        quota: Quota | None = None,
    ) -> None:
        self._follower = Follower(network.with_logits_fn(options.logits_fn), step, options.request)
        self._options = options
        self._feed = feed
        self._keeps_weights = step is not None
        limit = options.max_images or 2**31
        favoured = options.classes or ()
        head_start = min(MOST_IMAGES, limit * 3 // 4 // max(1, len(favoured)))
        self._quota = quota or Quota(limit, MOST_IMAGES, favoured, head_start, options.seed)
        self._example: Tensor | None = None

    def check(self, batch: Any) -> None:
        if self._example is None:
            self.add(batch)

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
        kept = self._pool.gather(ranks)
        del self._pool
        return kept

    def finish(self, ranks: Ranks) -> tuple[dict[str, ShortcutResult], list[str]]:
        kept = self.gather(ranks)
        # Every rank does the work. One that only waited could exceed the process group's timeout and end the training.
        result, notes = analyse(self.passes, kept, self._options)
        result = ranks.gather(result if ranks.rank == 0 else None)[0] or result
        return {"result": result}, [*self._follower.closing_notes(), *notes]

    def _begin(self, batch: Any, read: Batch) -> None:
        self._follower.begin(batch, [read])
        self._example = pair_of(split_inputs(self._follower.example)[0])  # type: ignore[assignment]
        assert self._example is not None
        names = in_words(find_class_names(self._feed.loader, self._follower.network.model))
        self.passes = Passes(self._follower.network, self._example, self._options, names)
        self._pool = ImagePool(self.passes, self._quota)


def find_shortcuts(model: nn.Module, loader: Iterable[Any], layer: str | None = None, **options: Any) -> list[Suspect]:
    """Look for classes that the model recognises by a mark or a background, and leave the model as it was.

    Args:
        model: An image classifier. It runs on its own device.
        loader: Labelled batches of ``(images, channels, H, W)``, without random augmentation. They must come from the
            same source as the training images, so that they have the shortcut too.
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
    results, _ = run_pass(Search(Network(model), settings, Feed(loader, Ranks())), loader)
    return results["result"].suspects
