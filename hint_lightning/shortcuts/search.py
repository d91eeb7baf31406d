"""One search for shortcuts, from a loader's batches to the result."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from hint_lightning.concepts.wordnet import in_words
from hint_lightning.core.batches import split_batch
from hint_lightning.core.errors import ConfigurationError, warn
from hint_lightning.core.feed import Feed, class_names
from hint_lightning.core.labels import checked_slots, rival_label_notes
from hint_lightning.core.observer import Observer
from hint_lightning.core.options import from_keywords
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import copy_weights, isolated
from hint_lightning.shortcuts.analysis import analyse
from hint_lightning.shortcuts.options import MOST_IMAGES, ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import ImagePool, KeptImages, Quota
from hint_lightning.shortcuts.result import ShortcutResult, Suspect


class Search(Observer):
    """Keeps a few images of each class, and tries them once the pass has ended.

    Args:
        model: The user's model.
        options: The user's options.
        feed: Follows the pass.
        quota: Which images to keep, in place of those that a search needs.
        keeps_weights: Whether to copy the weights at the first batch, as weight averaging may swap them afterwards.
    """

    def __init__(
        self,
        model: nn.Module,
        options: ShortcutOptions,
        feed: Feed,
        *,
        quota: Quota | None = None,
        keeps_weights: bool = False,
    ) -> None:
        self._model, self._options, self._feed, self._keeps_weights = model, options, feed, keeps_weights
        room, favoured = options.max_images or 2**31, options.classes or ()
        head_start = min(MOST_IMAGES, room * 3 // 4 // max(1, len(favoured)))
        self._quota = quota or Quota(room, MOST_IMAGES, favoured, head_start, options.seed)
        self._example: Tensor | None = None
        self._notes: list[str] = []

    def add(self, batch: Any) -> None:
        read = split_batch(batch, self._options.batch_fn)
        if not len(read):
            return
        if self._example is None:
            self._begin(read[:2].copy().images)
            checked_slots(read.labels, self.passes.classes)
            self._notes = [] if self._options.batch_fn else rival_label_notes(batch, self.passes.classes)
            self.passes.weights = copy_weights(self._model) if self._keeps_weights else None
        self._pool.add(read, self._feed.advance(len(read)))

    def gather(self, ranks: Ranks) -> KeptImages:
        """End the pass, and give the images of all ranks. This is a collective call."""
        examples = ranks.gather(None if self._example is None else self._example.cpu())
        example = next((one for one in examples if one is not None), None)
        if example is None:
            raise ConfigurationError("The loader gave no images.")
        if self._example is None:  # this rank had no batch
            self._begin(example)
        kept = self._pool.gather(ranks)
        del self._pool
        return kept

    def finish(self, ranks: Ranks) -> tuple[dict[str, ShortcutResult], list[str]]:
        kept = self.gather(ranks)
        # Every rank does the work. One that only waited could exceed the process group's timeout and end the training.
        result, notes = analyse(self.passes, kept, self._options)
        return {"result": ranks.gather(result if ranks.rank == 0 else None)[0] or result}, [*self._notes, *notes]

    def _begin(self, images: Tensor) -> None:
        self.passes = Passes(self._model, images, self._options, in_words(class_names(self._feed.loader)))
        self._example, self._pool = images, ImagePool(self.passes, self._quota)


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
    search = Search(model, settings, Feed(loader, Ranks()))
    with isolated():
        for batch in loader:
            search.add(batch)
        results, notes = search.finish(Ranks())
    for note in notes:
        warn(note)
    return results["result"].suspects
