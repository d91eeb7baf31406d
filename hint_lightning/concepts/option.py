"""The ``hierarchy`` option, in every form that Python or a configuration file can give it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from hint_lightning.concepts.finding import SAY_WHICH
from hint_lightning.concepts.fitting import check_given, standard_labels
from hint_lightning.concepts.hierarchy import ConceptHierarchy
from hint_lightning.concepts.names import clean, fold, in_label_order, numbered, repeated
from hint_lightning.concepts.ready_made import IMAGENET_SUBSETS
from hint_lightning.concepts.wordnet import imagenet_ids, is_wordnet_id
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name, warn

HierarchySpec = ConceptHierarchy | Mapping[str, Any] | str | PathLike[str] | None

_READY_MADE: dict[str, Callable[[], ConceptHierarchy]] = {
    "imagenet": ConceptHierarchy.imagenet,
    **{subset: partial(ConceptHierarchy.imagenet, subset) for subset in IMAGENET_SUBSETS},
    "cifar10": ConceptHierarchy.cifar10,
    "cifar100": ConceptHierarchy.cifar100,
    "fashion_mnist": ConceptHierarchy.fashion_mnist,
    "voc": ConceptHierarchy.voc,
}
_SPELLINGS = {name.replace("_", ""): name for name in _READY_MADE} | {"imagenet1k": "imagenet", "pascalvoc": "voc"}


def as_hierarchy(spec: HierarchySpec, classes: Sequence[str] | None = None) -> ConceptHierarchy:
    """Turn the ``hierarchy`` option into a hierarchy.

    Args:
        spec: A hierarchy, a mapping, a file's path, a ready-made hierarchy's name, or None: WordNet where the
            classes are ImageNet ids, else one concept per class.
        classes: The data set's class names in label order, if it has any.

    Example:
        >>> from hint_lightning.concepts import as_hierarchy
        >>> as_hierarchy({"pet": ["cat", "dog"]}, ["dog", "fox", "cat"]).classes_of("pet")
        [0, 2]
        >>> as_hierarchy(None, ["dog", "fox", "cat"]).concepts
        ('dog', 'fox', 'cat')
    """
    names = None
    distinct = None
    if classes is not None:
        names = [clean(name) for name in in_label_order(classes)]
        distinct = _distinct(names)
    if spec is None:
        return _default(distinct)
    if not _has_labels(spec):
        hierarchy = _written(spec, distinct)
        if hierarchy.label_order == "unknown":
            raise _labels_unknown(hierarchy.classes)
        return hierarchy
    if not isinstance(spec, ConceptHierarchy):
        return _ready_made(_SPELLINGS[_spelling(str(spec))], names)
    if names is not None:
        check_given(spec, names)
    return spec


def with_attributes(spec: HierarchySpec, classes: Sequence[str] | None, attributes: Sequence[str]) -> ConceptHierarchy:
    """`as_hierarchy`, with attributes as the last classes. ``spec`` may group either, or both.

    ``classes`` is None if there are class labels without names, and empty if there are no class labels.
    """
    if spec is not None and not _has_labels(spec):
        found = _written(spec, None if classes is None else [*_distinct(classes), *attributes])
    elif spec is not None or classes:
        found = as_hierarchy(spec, classes or None)
    else:
        return ConceptHierarchy.flat(attributes)
    folded_attributes = set(map(fold, attributes))
    own = {fold(name): name for name in found.classes}
    others = [name for key, name in own.items() if key not in folded_attributes]
    if others and found.label_order == "unknown":
        raise _labels_unknown(others)
    if classes and not others:  # the hierarchy is of the attributes alone
        others = _distinct(classes)
    if clashes := [name for name in attributes if name in found and fold(name) not in own]:
        raise ConfigurationError(f"The attribute {clashes[0]!r} has the name of a group in the hierarchy. Rename one.")
    whole = found.with_more_classes(name for name in (*others, *attributes) if fold(name) not in own)
    return whole.with_classes([*others, *attributes])


def _spelling(name: str) -> str:
    return fold(name).replace(" ", "")


def _distinct(names: Sequence[str]) -> list[str]:
    """Tell namesakes apart by their labels: the user cannot be asked to rename a data set's classes."""
    twins = {"", *repeated(names)}
    return [f"{name} ({label})".strip() if name in twins else name for label, name in enumerate(names)]


def _default(classes: Sequence[str] | None) -> ConceptHierarchy:
    """WordNet's hierarchy if the classes are its ids, and else a flat one."""
    if classes is None:
        raise ConfigurationError(
            "The class names are unknown, as the data set has no `classes`. "
            "Pass hierarchy=, such as ConceptHierarchy.flat(names)."
        )
    named = {label: name for label, name in enumerate(classes) if name != numbered(label)}
    ids = imagenet_ids()
    if 0 < len(named) < len(classes) <= len(ids) and all(ids[label] == name for label, name in named.items()):
        return ConceptHierarchy.imagenet()  # some of its folders, renumbered to its labels
    if all(map(is_wordnet_id, classes)):
        try:
            return ConceptHierarchy.from_wordnet(classes)
        except ConfigurationError as error:  # the user asked for no hierarchy, so its lack must not stop them
            warn(f"Each class is a concept of its own, with no groups. {error}")
    return ConceptHierarchy.flat(classes)


def _written(spec: object, classes: Sequence[str] | None) -> ConceptHierarchy:
    """Read a hierarchy that the user wrote, as a mapping or in a file."""
    if isinstance(spec, ConceptHierarchy):
        return spec if classes is None else spec.matched_with(classes)
    if isinstance(spec, Mapping):
        return ConceptHierarchy.from_dict(spec, classes)
    if not isinstance(spec, str | PathLike):
        raise ConfigurationError(
            f"hierarchy must be a ConceptHierarchy, a mapping, a path or a ready-made name; got {spec!r:.80}."
        )
    if isinstance(spec, str) and not Path(spec).suffix and Path(spec).name == spec:
        raise unknown_name("hierarchy", spec, _READY_MADE)
    return ConceptHierarchy.from_file(spec, classes)


def _has_labels(spec: HierarchySpec) -> bool:
    """Tell whether a hierarchy brings its classes' labels along, and does not take them from the data set."""
    if isinstance(spec, ConceptHierarchy):
        return spec.label_order != "unknown"
    return isinstance(spec, str) and _spelling(spec) in _SPELLINGS


def _labels_unknown(classes: Sequence[str]) -> ConfigurationError:
    return ConfigurationError(
        f"The data set does not name its classes, or a target_transform hides them, so nothing says which labels "
        f"{listing(classes, 4)} have. Pass the names in label order, as classes= for ConceptHierarchy.from_dict or "
        f"from_file. Or else: {SAY_WHICH}"
    )


def _ready_made(name: str, classes: Sequence[str] | None) -> ConceptHierarchy:
    """Give a ready-made hierarchy, following the data set where that holds its classes in another order or in part."""
    hierarchy = _READY_MADE[name]()
    if classes is None:
        return hierarchy
    if name == "voc" and len(classes) > len(hierarchy.classes):
        hierarchy = ConceptHierarchy.voc(background=True)
    labels = standard_labels(hierarchy, classes)
    has_gaps = any(own == numbered(label) for label, own in enumerate(classes))
    if has_gaps or labels == list(range(len(hierarchy.classes))):
        return hierarchy
    return hierarchy.with_classes([hierarchy.classes[label] for label in labels])
