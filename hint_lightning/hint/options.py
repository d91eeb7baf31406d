"""The options that `HintCallback` and `explain` share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from hint_lightning.concepts import ConceptHierarchy, HierarchySpec
from hint_lightning.core.batches import BatchFn
from hint_lightning.core.errors import ConfigurationError, check_choice, check_count
from hint_lightning.core.logits import LogitsFn
from hint_lightning.core.options import check_access, check_names, check_sampling
from hint_lightning.hint.class_labels import ClassLabels
from hint_lightning.hint.regions import AGGREGATIONS
from hint_lightning.hint.saliency import METHODS
from hint_lightning.hint.targets import Targets

Neurons = Sequence[int] | Mapping[str, Sequence[int]] | None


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
        if self.ablation and not self.chosen_targets.uses_head:
            raise ConfigurationError("ablation measures the model's accuracy, so it needs the model's own classes.")
        check_access(self.batch_fn, self.logits_fn, self.layouts)
        for subset in self.neurons.values() if isinstance(self.neurons, Mapping) else [self.neurons]:
            _check_neurons(subset)

    @property
    def layer_names(self) -> list[str] | None:
        """``layers`` as a list without repeats."""
        if self.layers is None:
            return None
        return [self.layers] if isinstance(self.layers, str) else list(dict.fromkeys(self.layers))

    @property
    def chosen_targets(self) -> Targets:
        """``targets``, or the paper's."""
        return self.targets or ClassLabels(self.aggregation, self.threshold)

    def identity(self) -> dict[str, object]:
        """The options as values that print the same in every process.

        Checkpoints are keyed by them, so an option that came after the first release counts only where it is set.
        """
        values = {option.name: _stable(getattr(self, option.name)) for option in fields(self)}
        return {name: value for name, value in values.items() if name != "targets" or value is not None}


def _check_neurons(subset: Any) -> None:
    if subset is None:
        return
    if not hasattr(subset, "__len__") or not len(subset):
        raise ConfigurationError(f"neurons must list channel indices, or map layers to such lists; got {subset!r}.")
    for neuron in subset.tolist() if hasattr(subset, "tolist") else subset:
        check_count("Each of neurons", neuron, minimum=0)


def _stable(value: Any) -> object:
    if isinstance(value, ConceptHierarchy):
        return value.to_json()
    return (
        getattr(value, "__qualname__", type(value).__qualname__)
        if callable(value) or isinstance(value, Targets)
        else value
    )
