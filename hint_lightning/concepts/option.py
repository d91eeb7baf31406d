"""The ``hierarchy`` option, in every form that Python or a configuration file can give it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from hint_lightning.concepts.hierarchy import ConceptHierarchy
from hint_lightning.concepts.names import clean, fold, in_label_order, repeated
from hint_lightning.concepts.ready_made import IMAGENET_SUBSETS
from hint_lightning.concepts.wordnet import is_wordnet_id
from hint_lightning.core.errors import ConfigurationError, unknown_name, warn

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
    names = None if classes is None else _distinct([clean(name) for name in in_label_order(classes)])
    if spec is None:
        return _default(names)
    if isinstance(spec, ConceptHierarchy):
        return _compared(spec, names or ())
    if isinstance(spec, str) and (key := _spelling(spec)) in _SPELLINGS:
        return _ready_made(_SPELLINGS[key], names)
    hierarchy = _written(spec, names)
    if names is None and hierarchy.classes != tuple(map(str, range(len(hierarchy.classes)))):
        warn(
            f"The data set does not name its classes, so label 0 is taken to be {hierarchy.classes[0]!r}, and so on "
            "as the hierarchy lists them. To set the order, pass classes= to ConceptHierarchy.from_dict or from_file."
        )
    return hierarchy


def with_attributes(spec: HierarchySpec, classes: Sequence[str] | None, attributes: Sequence[str]) -> ConceptHierarchy:
    """`as_hierarchy`, with attributes as the last classes. ``spec`` may group either, or both.

    ``classes`` is None if there are class labels without names, and empty if there are no class labels.
    """
    is_ready = isinstance(spec, ConceptHierarchy) or (isinstance(spec, str) and _spelling(spec) in _SPELLINGS)
    if spec is not None and not is_ready:
        found = _written(spec, None if classes is None else [*classes, *attributes])
    elif spec is not None or classes:
        found = as_hierarchy(spec, classes or None)
    else:
        return ConceptHierarchy.flat(attributes)
    wanted, own = set(map(fold, attributes)), {fold(name): name for name in found.classes}
    others = [name for key, name in own.items() if key not in wanted]
    if classes and not others:  # the hierarchy is of the attributes alone
        others = list(classes)
    if clashes := [name for name in attributes if name in found and fold(name) not in own]:
        raise ConfigurationError(f"The attribute {clashes[0]!r} has the name of a group in the hierarchy. Rename one.")
    whole = found.with_more_classes(name for name in (*others, *attributes) if fold(name) not in own)
    return whole.with_classes([*others, *attributes])


def _spelling(name: str) -> str:
    return fold(name).replace(" ", "")


def _distinct(names: list[str]) -> list[str]:
    """Tell namesakes apart by their labels: the user cannot be asked to rename a data set's classes."""
    twins = {"", *repeated(names)}
    return [f"{name} ({label})".strip() if name in twins else name for label, name in enumerate(names)]


def _default(classes: Sequence[str] | None) -> ConceptHierarchy:
    if classes is None:
        raise ConfigurationError(
            "The class names are unknown, as the data set has no `classes`. "
            "Pass hierarchy=, such as ConceptHierarchy.flat(names)."
        )
    if all(map(is_wordnet_id, classes)):
        try:
            return ConceptHierarchy.from_wordnet(classes)
        except ConfigurationError as error:  # the user asked for no hierarchy, so its lack must not stop them
            warn(f"Each class is a concept of its own, with no groups. {error}")
    return ConceptHierarchy.flat(classes)


def _written(spec: object, classes: Sequence[str] | None) -> ConceptHierarchy:
    if isinstance(spec, Mapping):
        return ConceptHierarchy.from_dict(spec, classes)
    if not isinstance(spec, str | PathLike):
        raise ConfigurationError(
            f"hierarchy must be a ConceptHierarchy, a mapping, a path or a ready-made name; got {spec!r:.80}."
        )
    if isinstance(spec, str) and not Path(spec).suffix and Path(spec).name == spec:
        raise unknown_name("hierarchy", spec, _READY_MADE)
    return ConceptHierarchy.from_file(spec, classes)


def _own_labels(hierarchy: ConceptHierarchy, classes: Sequence[str]) -> list[int | None]:
    """Find the hierarchy's label for each of the data set's classes."""
    labels = {name: label for label, name in enumerate(hierarchy.classes)}
    return [labels.get(hierarchy.resolve(name)) if name in hierarchy else None for name in classes]


def _compared(hierarchy: ConceptHierarchy, classes: Sequence[str]) -> ConceptHierarchy:
    """Warn where the data set's names contradict the hierarchy. Its targets may be remapped, so this is no error."""
    labels = _own_labels(hierarchy, classes)
    moved = [label for label, own in enumerate(labels) if own not in (label, None)]
    if len(moved) > labels.count(None):
        warn(
            f"The data set and the hierarchy order their classes differently: {classes[moved[0]]!r} is label "
            f"{moved[0]} in the data set and {labels[moved[0]]} in the hierarchy, whose order is used. "
            "Unless you remap the targets, build the hierarchy from the data set's classes."
        )
    return hierarchy


def _ready_made(name: str, classes: Sequence[str] | None) -> ConceptHierarchy:
    """Give a ready-made hierarchy, following the data set where that holds its classes in another order or in part."""
    hierarchy = _READY_MADE[name]()
    if classes is None:
        return hierarchy
    if name == "voc" and len(classes) == len(hierarchy.classes) + 1 and classes[0] not in hierarchy:
        return ConceptHierarchy.voc(background=True)
    labels = _own_labels(hierarchy, classes)
    if None not in labels and len(set(labels)) == len(labels):
        return hierarchy.with_classes(classes)
    if len(classes) != len(hierarchy.classes):
        raise ConfigurationError(
            f"The hierarchy does not fit the data set: {name!r} has {len(hierarchy.classes)} classes, and the data "
            f"set has {len(classes)}, such as {classes[labels.index(None) if None in labels else 0]!r}."
        )
    return _compared(hierarchy, classes)
