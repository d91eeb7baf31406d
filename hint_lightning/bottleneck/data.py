"""A data set from a folder of images and a CSV file of their labels."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from hint_lightning.bottleneck.folders import ImageIndex, check_image, read_image, read_masks
from hint_lightning.bottleneck.table import LabelTable, Row, number, read_table
from hint_lightning.concepts.names import fold, in_label_order
from hint_lightning.core.errors import ConfigurationError, check_count, listing, warn

_ROWS_NAMED = 20


class ConceptImages(Dataset[dict[str, Tensor]]):
    r"""Images with concept and class labels, of which any may be missing.

    An item holds ``image``, ``(3, size, size)`` in [-1, 1]; ``concepts``, NaN where unknown; ``label``, -1 if
    unknown; and, given a folder of masks, ``masks``, boolean ``(concepts, size, size)`` and empty where unknown.

    Args:
        folder: Holds the images, at any depth.
        table: A CSV file with a row for each image.
        size: Images are scaled to this height and width.
        masks: A folder with true masks as ``<concept>/<the image's name>.png``.
        concepts: The concept columns; by default, all that hold yes/no labels or numbers from 0 to 1.
        classes: The class names in label order; by default, sorted. Give a validation set those of the training set.
        image_column: Needed unless it has a usual name, such as ``image`` or ``filename``.
        label_column: Needed unless it has a usual name, such as ``label``, ``class`` or ``diagnosis``.
        missing: More ways to write an unknown label, beside blanks, ``NA`` and ``?``.
        values: What other words in the concepts' columns mean: 1 for yes, 0 for no, or None, as in ``{"-1": 0}``.
        encoding: The table's.
        skip_bad_rows: Name bad rows in a warning and leave them out, rather than in an error.

    Attributes:
        concepts: The concepts' names.
        classes: The classes' names.
        paths: Each item's image file.

    Example:
        >>> import tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.new("RGB", (40, 30)).save(f"{folder}/mole.png")
        ...     _ = Path(folder, "labels.csv").write_text("image,diagnosis,veil,streaks\nmole,benign,yes,no")
        ...     item = ConceptImages(folder, f"{folder}/labels.csv", size=32)[0]
        >>> item["image"].shape, item["concepts"]
        (torch.Size([3, 32, 32]), tensor([1., 0.]))
    """

    def __init__(
        self,
        folder: str | Path,
        table: str | Path,
        *,
        size: int,
        masks: str | Path | None = None,
        concepts: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        image_column: str | None = None,
        label_column: str | None = None,
        missing: Collection[str] = (),
        values: Mapping[str, float | None] | None = None,
        encoding: str = "utf-8-sig",
        skip_bad_rows: bool = False,
    ) -> None:
        check_count("size", size)
        for option, names in {"concepts": concepts, "classes": classes, "missing": missing}.items():
            if isinstance(names, str):
                raise ConfigurationError(f"{option} must be a list; got {names!r}.")
        if classes is not None:
            classes = [str(name) for name in in_label_order(classes)]
        images = ImageIndex(Path(folder).expanduser())
        try:
            labels = read_table(
                Path(table).expanduser(),
                image_column=image_column,
                label_column=label_column,
                concepts=concepts,
                missing=missing,
                values=values or {},
                encoding=encoding,
            )
        except ConfigurationError as error:
            raise type(error)(f"{error} (in {table})") from error.__cause__
        rows = _locate(labels, images, classes)
        _name_bad_rows(labels.problems, table, fatal=not (skip_bad_rows and rows))
        if not rows:
            raise ConfigurationError(f"{table} has no rows below its header.")
        self.size = size
        self.concepts = labels.concepts
        self.paths = list(rows)
        if classes is None:
            self.classes = _class_names(rows.values())
        else:
            self.classes = list(classes)
        indices = {_class_key(name): index for index, name in enumerate(self.classes)}
        self._labels = torch.tensor([indices[_class_key(row.label)] if row.label else -1 for row in rows.values()])
        self._present = torch.tensor([row.concepts for row in rows.values()])
        self._masks = None
        if masks is not None:
            self._masks = _find_masks(Path(masks).expanduser(), self.concepts, self.paths, images)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        image = read_image(self.paths[index], self.size)
        item = {"image": image, "concepts": self._present[index], "label": self._labels[index]}
        if self._masks is not None:
            item["masks"] = read_masks(self._masks[index], self.size, self.paths[index])
        return item


def _locate(table: LabelTable, images: ImageIndex, classes: Sequence[str] | None) -> dict[Path, Row]:
    """Match rows to files, adding those that fail to the table's problems. An exact repeat counts once."""
    known = {_class_key(str(name)) for name in classes or ()}
    rows: dict[Path, Row] = {}
    for row in table.rows:
        try:
            if classes is not None and row.label and _class_key(row.label) not in known:
                raise ConfigurationError(f"the class {row.label!r} is not one of {listing(classes)}")
            if (path := images.find(row.image)) is None:
                raise ConfigurationError(f"there is no image {row.image!r} in {images.folder}")
            check_image(path)
            if rows.setdefault(path, row) != row:
                raise ConfigurationError(f"{row.image!r} has other labels on line {rows[path].line}")
        except ConfigurationError as error:
            table.problems[row.line] = str(error)
    return rows


def _name_bad_rows(problems: dict[int, str], table: str | Path, *, fatal: bool) -> None:
    if not problems:
        return
    named = "".join(f"\n  line {line}: {problems[line]}" for line in sorted(problems)[:_ROWS_NAMED])
    if len(problems) > _ROWS_NAMED:
        named += f"\n  and {len(problems) - _ROWS_NAMED} more"
    if fatal:
        raise ConfigurationError(f"{table} has bad rows. Mend them, or pass skip_bad_rows=True.{named}")
    warn(f"{table} has bad rows, which are left out.{named}")


def _class_key(name: str) -> tuple[int, float, str]:
    """What makes two spellings one class, and sorts numbers by value."""
    value = number(name)
    if math.isfinite(value):
        return 0, value, ""
    return 1, 0.0, fold(name)


def _class_names(rows: Collection[Row]) -> list[str]:
    """The classes in sorted order, each as it is first spelled."""
    spellings: dict[tuple[int, float, str], str] = {}
    for row in rows:
        if row.label:
            spellings.setdefault(_class_key(row.label), row.label)
    return [spellings[key] for key in sorted(spellings)]


def _find_masks(folder: Path, concepts: list[str], paths: list[Path], images: ImageIndex) -> list[list[Path | None]]:
    """Each image's mask file for each concept, or None."""
    subfolders = {fold(path.name): path for path in folder.glob("*") if path.is_dir()}
    names = [path.relative_to(images.folder).with_suffix("").as_posix() for path in paths]
    found: list[list[Path | None]] = [[None] * len(concepts) for _ in names]
    for column, concept in enumerate(concepts):
        if fold(concept) in subfolders:
            masks = ImageIndex(subfolders[fold(concept)])
            for row, name in enumerate(names):
                found[row][column] = masks.find(name)
    if not any(map(any, found)):
        raise ConfigurationError(f"Found no masks. They belong at places like {folder / concepts[0] / names[0]}.png.")
    return found
