"""Find the name of each label, in the tables that a data set or a model keeps.

A data set's tables may contradict each other, and a ``target_transform`` may come before or after them. Each way to
read them is a `_Reading`. The data set's folders and labels choose among these; where they cannot, it is refused.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import ChainDataset, ConcatDataset

from hint_lightning.concepts.graph import MAX_CONCEPTS, check_limit
from hint_lightning.concepts.names import as_label, class_names, clean, fold, label_pairs, numbered
from hint_lightning.concepts.renumbering import renumbering
from hint_lightning.core.errors import ConfigurationError, listing

Table = dict[int, str]
"""Names by label. It may have gaps."""

SAY_WHICH = "Set hint_classes on the loader's data set to a list of the names, in the order of the batches' labels."
LABEL_LISTS = ("targets", "labels", "_labels")
_MOST_WRAPPERS = 8
_PLACEHOLDER = re.compile(r"LABEL_\d+")
_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class _Reading(NamedTuple):
    """One way to name the labels.

    Attributes:
        source: Where it comes from, in words.
        stored: The names of the labels as the data set stores them.
        given: The names of the labels as it gives them out.
        is_exact: Whether the table names just the labels that occur.
        is_possible: Whether it names all that occur, and the transform takes all that it names.
    """

    source: str
    stored: Table
    given: Table
    is_exact: bool
    is_possible: bool


def find_class_names(loader: Any, model: nn.Module | None) -> list[str] | None:
    """List the class names in the order of the batches' labels. A label without one is called ``class 7``.

    Args:
        loader: Its data set's names go first.
        model: Pass it only if the labels are those of its outputs.
    """
    table = _data_names(getattr(loader, "dataset", None), _MOST_WRAPPERS)
    outputs = {} if model is None else _model_names(model)
    if set(table.values()) <= set(outputs.values()) and _contradict(outputs, table):
        raise ConfigurationError(
            f"The data set and the model order their classes differently: the data set has {_shown(table, outputs)}, "
            f"and the model's id2label {_shown(outputs, table)}. Renumber the labels with a target_transform. If the "
            "model is trained on the data set's order, correct its config.id2label."
        )
    table = table or outputs
    if not table:
        return None
    check_limit(max(table), MAX_CONCEPTS, "concepts")
    return [table.get(label, numbered(label)) for label in range(max(table) + 1)]


def _data_names(dataset: Any, depth: int) -> Table:
    """The names of the labels that a data set gives out."""
    if dataset is None or depth == 0:
        return {}
    if (stated := getattr(dataset, "hint_classes", None)) is not None:
        return dict(enumerate(class_names(stated)))
    parts = _parts(dataset)
    tables = _tables(dataset)
    transform = getattr(dataset, "target_transform", None)
    if tables and not (parts and tables == _tables(parts[0])):  # else they are copies of the wrapped one's
        return _own_names(dataset, tables, transform)
    names = _joined([_data_names(part, depth - 1) for part in parts])
    if not names or transform is getattr(parts[0], "target_transform", None):
        return names
    return _moved(names, renumbering(transform, names))


def _parts(dataset: Any) -> list[Any]:
    """The data sets that one takes its labels from."""
    if isinstance(dataset, ConcatDataset | ChainDataset):
        return list(dataset.datasets)
    several = getattr(dataset, "datasets", None)
    if isinstance(several, list | tuple):
        return list(several[:1])
    inner = getattr(dataset, "dataset", None)
    return [] if inner is None else [inner]


def _joined(tables: Sequence[Table]) -> Table:
    """Merge the names of data sets that follow one another."""
    joined: Table = {}
    for table in tables:
        for label, name in table.items():
            if fold(joined.setdefault(label, name)) != fold(name):
                raise ConfigurationError(
                    f"The joined data sets name their labels differently: {label} is {joined[label]!r} in one and "
                    f"{name!r} in another. Give them one order, as with image_folder(path, size, classes=names). "
                    f"If those are the same class: {SAY_WHICH}"
                )
    return joined


def _tables(dataset: Any) -> dict[str, Table]:
    """A data set's tables by attribute. One that is there, but gives no labels, is empty."""
    has_ids = getattr(dataset, "wnids", None) is not None
    attributes = ("wnids", "wnid_to_idx") if has_ids else ("classes", "class_to_idx", "id2label", "label2id")
    tables = {}
    for attribute in attributes:
        value = getattr(dataset, attribute, None)
        if isinstance(value, Sized) and isinstance(value, Iterable) and not isinstance(value, str) and len(value):
            tables[attribute] = _table(value)
    return tables


def _table(value: Iterable[Any]) -> Table:
    if isinstance(value, Mapping):
        return _by_label(label_pairs(value) or ())
    if isinstance(value, Set):
        return {}
    names = value.tolist() if hasattr(value, "tolist") else value
    return dict(enumerate(map(clean, names)))


def _by_label(pairs: Iterable[tuple[int, object]]) -> Table:
    """Make a table. Classes that share a label share a name, and negative labels are ignored."""
    names = defaultdict(list)
    for label, name in pairs:
        if label >= 0:
            names[label].append(clean(name))
    return {label: _either(names[label]) for label in sorted(names)}


def _either(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{names[0]} or {len(names) - 1} others"
    return " or ".join(names)


def _moved(table: Table, moves: Mapping[int, int] | None) -> Table:
    if moves is None:
        return table
    return _by_label((moves[label], name) for label, name in table.items() if label in moves)


def _own_names(dataset: Any, tables: Mapping[str, Table], transform: Any) -> Table:
    """Choose among the readings of a data set's own tables."""
    usable = {attribute: table for attribute, table in tables.items() if table}
    if not usable:
        raise ConfigurationError(
            f"The data set's {next(iter(tables))} does not say which label each name has, as it is neither a list nor "
            f"a mapping between names and labels. {SAY_WHICH}"
        )
    first_attribute, first = next(iter(usable.items()))
    rivals = {attribute: table for attribute, table in usable.items() if _contradict(first, table)}
    if not rivals and _keeps(transform, first):
        return first
    in_use = _stored_labels(dataset)
    moves = renumbering(transform, in_use.union(*usable.values()))
    readings = [_before(attribute, table, moves, in_use) for attribute, table in rivals.items()]
    if any(reading.given == first for reading in readings):  # the user has renumbered the list too
        return first
    readings.append(_before(first_attribute, first, moves, in_use))
    if moves and not _is_as_shipped(dataset, first):
        readings.append(_after(first_attribute, first, moves, in_use))
    return _chosen(readings, folders_of(dataset))


def _keeps(transform: Any, table: Table) -> bool:
    """Tell whether a transform leaves the labels' numbers alone."""
    moves = renumbering(transform, table)
    return moves is None or moves == {label: label for label in table}


def _contradict(first: Table, second: Table) -> bool:
    """Tell whether a name is in both tables, with different labels."""
    names = set(first.values())
    return any(name in names and first.get(label) != name for label, name in second.items())


def _is_as_shipped(dataset: Any, table: Table) -> bool:
    """Tell whether the names are surely torchvision's own, which are those before the ``target_transform``."""
    if not type(dataset).__module__.startswith("torchvision.") or hasattr(dataset, "samples"):
        return False
    names = list(table.values())
    is_unchanged = "classes" not in vars(dataset) or names == sorted(names)
    return is_unchanged and _stored_labels(dataset) == set(table)


def _before(attribute: str, table: Table, moves: Mapping[int, int] | None, in_use: Set[int]) -> _Reading:
    """Read a table as naming the stored labels."""
    return _Reading(
        source=attribute if moves is None else f"{attribute} and then target_transform",
        stored=table,
        given=_moved(table, moves),
        is_exact=in_use == set(table),
        is_possible=in_use <= set(table) and (not in_use or not moves or set(table) <= set(moves)),
    )


def _after(attribute: str, table: Table, moves: Mapping[int, int], in_use: Set[int]) -> _Reading:
    """Read a table as naming the labels that the transform gives."""
    given = {moves[label] for label in in_use if moves.get(label, -1) >= 0}
    return _Reading(
        source=f"{attribute} alone",
        stored={label: table[new] for label, new in moves.items() if new in table},
        given=table,
        is_exact=given == set(table),
        is_possible=given <= set(table),
    )


def _chosen(readings: Sequence[_Reading], folders: Table) -> Table:
    """Keep the readings that the evidence favours, the strongest evidence first."""

    def agreeing_folders(reading: _Reading) -> int:
        return sum(reading.stored.get(label) == folder for label, folder in folders.items())

    tests: list[Callable[[_Reading], int]] = [
        agreeing_folders,
        lambda reading: reading.is_exact,
        lambda reading: reading.is_possible,
    ]
    for test in tests:
        best = max(map(test, readings))
        readings = [reading for reading in readings if test(reading) == best]
    first = readings[0]
    for other in readings[1:]:
        if other.given != first.given:
            raise ConfigurationError(
                f"Cannot tell which name each label has. By the data set's {first.source} they are "
                f"{_shown(first.given, other.given)}, and by its {other.source} {_shown(other.given, first.given)}. "
                + SAY_WHICH
            )
    return first.given


def _shown(table: Table, other: Table) -> str:
    """Quote the first entries in which a table differs from another."""
    labels = sorted(label for label in table | other if table.get(label) != other.get(label))
    return listing((f"{label}: {table.get(label, 'no name')}" for label in labels), 4)


def _stored_labels(dataset: Any) -> set[int]:
    """The labels that occur, before any transform; none if the data set does not list them."""
    for attribute in LABEL_LISTS:
        values: Any = getattr(dataset, attribute, None)
        with suppress(TypeError):  # there is no list, or it holds more than a number for each image
            labels = {as_label(value) for value in set(values.tolist() if hasattr(values, "tolist") else values)}
            if None not in labels:
                return {label for label in labels if label is not None and label >= 0}
    return set(folders_of(dataset))


def folders_of(dataset: Any) -> Table:
    """The name of a folder that holds images of each stored label, where the data set lists its files."""
    samples: Any = getattr(dataset, "samples", getattr(dataset, "_samples", None))
    try:
        paths = {int(label): path for path, label in samples}
        return {label: PurePath(path).parent.name for label, path in paths.items()}
    except (TypeError, ValueError):
        return {}


def _model_names(model: nn.Module) -> Table:
    """A Hugging Face model's ``id2label``, if all the layers are that model's, and its last gives those classes."""
    table: Table = {}
    covered: set[nn.Module] = set()
    for module in model.modules():
        id2label = getattr(getattr(module, "config", None), "id2label", None)
        if module in covered or not isinstance(id2label, Mapping):
            continue
        own = _table(id2label)
        layers = [layer for layer in module.modules() if isinstance(layer, _WEIGHTED)]
        if not layers or _width(layers[-1]) != len(own) or (table and own != table):
            return {}
        table = own
        covered.update(module.modules())
    if any(isinstance(module, _WEIGHTED) and module not in covered for module in model.modules()):
        return {}
    if len(table) < 2 or all(map(_PLACEHOLDER.fullmatch, table.values())):
        return {}
    return {label: numbered(label) if _PLACEHOLDER.fullmatch(name) else name for label, name in table.items()}


def _width(layer: nn.Module) -> object:
    return layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels
