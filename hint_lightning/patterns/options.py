"""The options that `find_patterns` and `PatternCallback` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.core.isolation import isolated
from hint_lightning.core.options import check_names, check_sampling
from hint_lightning.data.batches import Batch, BatchFn, MissingPartError, converted, read_batch, read_inputs
from hint_lightning.data.labels import is_label_column
from hint_lightning.data.ragged import stacked_parts
from hint_lightning.language.describer import Describer
from hint_lightning.language.model import LanguageModel
from hint_lightning.language.vocabulary import Vocabulary, read_vocabulary
from hint_lightning.model.call import LogitsFn, check_access
from hint_lightning.model.hooks import find_modules
from hint_lightning.model.step.replay import Request

CELLS = 2**15  # that patterns are fitted to
MOST_PATTERNS = 1024
MOST_NEURONS = 8192
FEWEST_IMAGES = 8


@dataclass(frozen=True, kw_only=True)
class PatternOptions:
    """Checked options; `find_patterns` describes them."""

    layers: str | Sequence[str] | None = None
    count: int | None = None
    seed: int = 0
    max_images: int | None = 2048
    batch_fn: BatchFn | None = None
    logits_fn: LogitsFn | None = None
    layouts: Mapping[str, str] | None = None
    names: bool = False
    vocabulary: Vocabulary | None = None
    language_model: LanguageModel | str | Path | None = None
    normalisation: Any = None

    def __post_init__(self) -> None:
        check_names("layers", self.layers)
        if self.count is not None:
            check_count("count", self.count, minimum=2)
            if self.count > MOST_PATTERNS:
                raise ConfigurationError(f"count must be at most {MOST_PATTERNS}; got {self.count}.")
        check_sampling(self.max_images, self.seed, fewest=FEWEST_IMAGES)
        check_access(self.batch_fn, self.logits_fn, self.layouts)
        if not isinstance(self.names, bool):
            raise ConfigurationError(f"names must be True or False; got {self.names!r:.80}. Terms go in vocabulary=.")
        for option in ("vocabulary", "language_model", "normalisation"):
            if not self.names and getattr(self, option) is not None:
                raise ConfigurationError(f"{option} is for naming patterns, so it needs names=True.")
        _ = self.terms

    @property
    def named_layers(self) -> list[str]:
        """The layers that the user named."""
        return [self.layers] if isinstance(self.layers, str) else list(self.layers or ())

    @property
    def most_images(self) -> int:
        """Each image gives at least one cell, so more than `CELLS` are of no use."""
        return min(self.max_images or CELLS, CELLS)

    @property
    def request(self) -> Request:
        """What is asked of the model's call."""
        return Request(self.named_layers, has_batch_fn=self.batch_fn is not None)

    @cached_property
    def describer(self) -> Describer | None:
        """The language model and what it remembers, if names need one."""
        return Describer(self.language_model, self.normalisation) if self.names else None

    @cached_property
    def terms(self) -> tuple[str, ...] | None:
        """The user's own vocabulary, if there is one."""
        return None if self.vocabulary is None else read_vocabulary(self.vocabulary)

    def read(self, batch: Any) -> list[Batch]:
        """Read a batch in parts whose images have one size. Labels are -1, unless it has a class for each image."""
        return [_with_any_labels(part) for part in stacked_parts(converted(batch, self.batch_fn))]

    def count_images(self, batch: Any) -> int:
        """Count the images of one of the user's batches."""
        return sum(map(len, self.read(batch)))

    def check_names(self, model: nn.Module) -> None:
        """Refuse the wrong names that can be found without any data, the language model's among them."""
        find_modules(model, [*self.named_layers, *(self.layouts or ())])
        if self.describer is not None:
            with isolated():
                self.describer.check()


def _with_any_labels(batch: Any) -> Batch:
    try:
        read = read_batch(batch)
    except MissingPartError:
        return read_inputs(batch)
    if not is_label_column(read.labels):
        return read_inputs(batch)
    return Batch(read.images, read.labels.long(), extras=read.extras, subclass=read.subclass)
