"""The options that `HintCallback` and `explain` share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from hint_lightning.concepts import ConceptHierarchy, HierarchySpec
from hint_lightning.concepts.names import class_names
from hint_lightning.core.errors import ConfigurationError, check_choice, check_count
from hint_lightning.core.options import check_names, check_sampling
from hint_lightning.data.batches import Batch, BatchFn, converted
from hint_lightning.data.groups import read_groups
from hint_lightning.data.ragged import stacked_parts
from hint_lightning.data.selection import Indices
from hint_lightning.hint.regions import AGGREGATIONS
from hint_lightning.hint.saliency import METHODS
from hint_lightning.hint.targets.attributes import Attributes
from hint_lightning.hint.targets.base import Targets
from hint_lightning.hint.targets.class_labels import ClassLabels
from hint_lightning.hint.targets.image_labels import ImageLabels
from hint_lightning.hint.targets.no_labels import NoLabels
from hint_lightning.hint.targets.phrases import Phrases
from hint_lightning.hint.targets.segments import Segments
from hint_lightning.language import LanguageModel
from hint_lightning.language.describer import Describer
from hint_lightning.language.normalisation import MeanAndStd
from hint_lightning.language.vocabulary import Vocabulary, checked_terms, read_vocabulary
from hint_lightning.model.call import LogitsFn, check_access
from hint_lightning.model.step.replay import Request

Neurons = Sequence[int] | Mapping[str, Sequence[int]] | None
_LATER = ("targets", "attributes", "segments", "regions", "phrases", "language_model", "normalisation")
_FOR_NAMES = ("names", "vocabulary")
_FOR_LANGUAGE = ("language_model", "normalisation")


@dataclass(frozen=True)
class ReadBatch:
    """One of the user's batches in parts whose images have one size, each image's group, and the kind of its labels."""

    parts: list[Batch]
    groups: Indices | None
    targets: Targets

    @property
    def has_masks(self) -> bool:
        """Whether the labels must lie on the images that the model sees."""
        return self.targets.by_position

    def __len__(self) -> int:
        return sum(map(len, self.parts))


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checked options; `HintCallback` describes them."""

    layers: str | Sequence[str] | None = None
    hierarchy: HierarchySpec = None
    concepts: str | Sequence[str] | None = None
    saliency: str | Callable[..., Any] = "gradient_x_input"
    aggregation: str = "norm"
    threshold: float = 0.5
    classifier: Any = "least_squares"
    shapley: str = "variance"
    permutations: int = 64
    neurons: Neurons = None
    max_images: int | None = 2048
    seed: int = 0
    batch_fn: BatchFn | None = None
    logits_fn: LogitsFn | None = None
    layouts: Mapping[str, str] | None = None
    ablation: int | None = None
    targets: Targets | None = None
    attributes: Sequence[str] | None = None
    segments: Sequence[str] | None = None
    regions: str | None = None
    names: bool = False
    vocabulary: Vocabulary = None
    phrases: Sequence[str] | None = None
    language_model: LanguageModel | str | Path | None = None
    normalisation: MeanAndStd | None = None

    def __post_init__(self) -> None:
        check_names("layers", self.layers)
        check_names("concepts", self.concepts)
        if not callable(self.saliency):
            check_choice("saliency", self.saliency, METHODS)
        check_choice("aggregation", self.aggregation, AGGREGATIONS)
        if not isinstance(self.threshold, Real) or not 0 < self.threshold <= 1:
            raise ConfigurationError(f"threshold must be above 0 and at most 1; got {self.threshold!r}.")
        if isinstance(self.classifier, type) or not hasattr(self.classifier, "get_params"):
            option = "classifier, unless it is an instance of a scikit-learn estimator,"
            check_choice(option, self.classifier, ["least_squares", "logistic"])
        check_choice("shapley", self.shapley, ["variance", "paper"])
        check_count("permutations", self.permutations)
        check_sampling(self.max_images, self.seed, fewest=4)
        if self.ablation is not None:
            check_count("ablation", self.ablation)
        if not isinstance(self.targets, Targets | None):
            raise ConfigurationError(f"targets must be an instance of a subclass of Targets; got {self.targets!r}.")
        self._check_language()
        self._check_kind()
        if self.ablation and not (self.chosen_targets.uses_head and self.chosen_targets.has_class_labels):
            raise ConfigurationError("ablation measures the model's accuracy, so it needs the model's own classes.")
        check_access(self.batch_fn, self.logits_fn, self.layouts)
        subsets = self.neurons.values() if isinstance(self.neurons, Mapping) else [self.neurons]
        for subset in subsets:
            _check_neurons(subset)

    @property
    def layer_names(self) -> list[str] | None:
        """``layers`` as a list without repeats."""
        if self.layers is None:
            return None
        return [self.layers] if isinstance(self.layers, str) else list(dict.fromkeys(self.layers))

    @cached_property
    def chosen_targets(self) -> Targets:
        """The kind of target that the options ask for. By default the paper's, which `choose_kind` may overrule."""
        by_saliency = ClassLabels(self.aggregation, self.threshold)
        if self.segments is not None:
            return Segments(_names("segments", self.segments), overlap=self.regions == "image")
        if self.regions == "segments" and self._may_find_segments:
            return Segments(())
        placed_by = by_saliency if self.regions == "saliency" else None
        if self.attributes is not None:
            return Attributes(_names("attributes", self.attributes), placed_by)
        if self.phrases is not None:
            return Phrases(checked_terms("phrases", self.phrases), placed_by)
        return self.targets or (ImageLabels() if self.regions == "image" else by_saliency)

    @cached_property
    def describer(self) -> Describer | None:
        """The language model and what it remembers, if names or phrases need one."""
        return Describer(self.language_model, self.normalisation) if self.names or self.phrases is not None else None

    @cached_property
    def given_terms(self) -> tuple[str, ...] | None:
        """The user's own vocabulary, if there is one."""
        return None if self.vocabulary is None else read_vocabulary(self.vocabulary)

    @property
    def request(self) -> Request:
        """What is asked of the model's call."""
        return Request(self.layer_names or (), has_batch_fn=self.batch_fn is not None)

    def read(self, batch: Any) -> ReadBatch:
        """Read one of the user's batches. Masks or boxes that are its only labels become segments by themselves."""
        own = converted(batch, self.batch_fn)
        if self.may_lack_labels and NoLabels.found_in(own):
            part = NoLabels().read(own)
            return ReadBatch([part], read_groups([own, batch], len(part)), NoLabels())
        parts = stacked_parts(own)
        targets = self.chosen_targets
        if self._may_find_segments and parts:
            found = Segments.found_in(parts[0], is_listed=parts[0] is not own)
            targets = targets if found is None else replace(found, overlap=self.regions == "image")
        read = [targets.read(part) for part in parts]
        return ReadBatch(read, read_groups([own, batch], sum(map(len, read))), targets)

    def count_images(self, batch: Any) -> int:
        """Count the images of one of the user's batches."""
        return len(self.read(batch))

    def identity(self) -> dict[str, object]:
        """The options as values that print the same in every process.

        Checkpoints are keyed by them, so an option that came after the first release counts only where it is set.
        Names change no score, so a run may be resumed with or without them.
        """
        left_out = _FOR_NAMES if self.phrases is not None else (*_FOR_NAMES, *_FOR_LANGUAGE)
        values = {own.name: _stable(getattr(self, own.name)) for own in fields(self) if own.name not in left_out}
        return {name: value for name, value in values.items() if name not in _LATER or value is not None}

    @property
    def may_lack_labels(self) -> bool:
        """Whether no option asks for anything that needs labels."""
        if self.hierarchy is not None or self.concepts is not None or self.neurons is not None or self.names:
            return False
        return self._may_find_segments and self.regions != "segments"

    @property
    def _may_find_segments(self) -> bool:
        kinds = (self.attributes, self.segments, self.phrases, self.targets)
        return all(kind is None for kind in kinds) and self.regions != "saliency" and not self.ablation

    def _check_language(self) -> None:
        if not isinstance(self.names, bool):
            raise ConfigurationError(f"names must be True or False; got {self.names!r:.80}. Terms go in vocabulary=.")
        if self.given_terms is not None and not self.names:
            raise ConfigurationError("vocabulary is for naming neurons, so it needs names=True.")
        for option in _FOR_LANGUAGE:
            if self.describer is None and getattr(self, option) is not None:
                raise ConfigurationError(f"{option} is for the language model, so it needs names=True or phrases=.")

    def _check_kind(self) -> None:
        if self.regions is not None:
            check_choice("regions", self.regions, ["saliency", "image", "segments"])
        kinds = [name for name in ("attributes", "segments", "phrases", "targets") if getattr(self, name) is not None]
        if len(kinds) > 1:
            raise ConfigurationError(f"{' and '.join(kinds)} cannot be followed together. Give each its own callback.")
        if self.regions not in (None, self.chosen_targets.regions):
            raise ConfigurationError(
                f"regions={self.regions!r} does not go with {[*kinds, 'ablation'][0]}=. Leave it as None."
            )


def _names(option: str, names: Any) -> tuple[str, ...]:
    try:
        return class_names(names)
    except ConfigurationError as error:
        raise ConfigurationError(f"{option} must list distinct names, in the order of the labels. {error}") from None


def _check_neurons(subset: Any) -> None:
    if subset is None:
        return
    if not hasattr(subset, "__len__") or not len(subset):
        raise ConfigurationError(f"neurons must list channel indices, or map layers to such lists; got {subset!r}.")
    for neuron in subset.tolist() if hasattr(subset, "tolist") else subset:
        check_count("Each of neurons", neuron, minimum=0)


def _stable(value: Any) -> object:
    if isinstance(value, LanguageModel):
        return repr(value)
    if isinstance(value, ConceptHierarchy):
        return value.to_json()
    if callable(value) or isinstance(value, Targets):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return value
