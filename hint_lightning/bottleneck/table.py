"""Read a CSV file of concept and class labels, as people and spreadsheets save it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from hint_lightning.concepts.names import fold, repeated
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name, warn
from hint_lightning.core.tables import TOP_ROWS, read_rows, read_text, separators

MAX_TABLE_BYTES = 64 * 2**20

_IMAGE_COLUMNS = ("image", "image id", "image name", "image path", "file", "filename", "file name", "path", "filepath")
_LABEL_COLUMNS = ("label", "class", "target", "diagnosis", "class name", "category")
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "\N{EN DASH}", "\N{EM DASH}"})
_WORDS = dict.fromkeys(("yes", "y", "true", "t", "present"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "f", "absent"), 0.0
)


@dataclass(frozen=True)
class Row:
    """One image's labels: NaN for an unknown concept, and None for an unknown class."""

    line: int = field(compare=False)
    image: str = field(compare=False)
    concepts: tuple[float, ...]
    label: str | None


@dataclass(frozen=True)
class LabelTable:
    """A table's concept names, its good rows, and what is wrong with the others, by line."""

    concepts: list[str]
    rows: list[Row]
    problems: dict[int, str]


def read_table(
    path: Path,
    *,
    image_column: str | None,
    label_column: str | None,
    concepts: Sequence[str] | None,
    missing: Collection[str],
    encoding: str,
) -> LabelTable:
    """Read a table; `ConceptImages` describes the options."""
    text = read_text(path, "table", max_bytes=MAX_TABLE_BYTES, encoding=encoding)
    header, body = _header_and_body(text, image_column)
    image = _column(header, image_column, _IMAGE_COLUMNS, "image_column")
    label = _column(header, label_column, _LABEL_COLUMNS, "label_column")
    blanks = _MISSING | {str(mark).casefold() for mark in missing}
    cells = {
        line: ["" if cell.casefold() in blanks else cell for cell in row] + [""] * (len(header) - len(row))
        for line, row in body.items()
    }
    if concepts is None:
        columns = _concept_columns(header, list(cells.values()), taken=(image, label))
    else:
        columns = [_column(header, name, (), "concepts") for name in concepts]
    table = LabelTable([header[column] for column in columns] if concepts is None else list(concepts), [], {})
    for line, row in cells.items():
        if problem := _problem(header, row, image, columns):
            table.problems[line] = problem
        else:
            values = tuple(_value(row[column]) if row[column] else math.nan for column in columns)
            table.rows.append(Row(line, row[image], values, row[label] or None))
    return table


def _header_and_body(text: str, image_column: str | None) -> tuple[list[str], dict[int, list[str]]]:
    """The header is the first row to name the image column. That settles the separator, and passes over any title."""
    names = _IMAGE_COLUMNS if image_column is None else [fold(image_column)]
    for separator in separators(text):
        rows = read_rows(text, separator, "table", check_quotes=text.count('"') % 2 == 1)  # a note may span lines
        for _, header in islice(rows, TOP_ROWS):
            if sum(map(bool, header)) > 2 and any(fold(cell) in names for cell in header):
                return header, {line: row for line, row in rows if row != header}
    raise ConfigurationError(
        f"Found no header with an image column ({listing(names)}), a class and a concept. "
        f"Add one, or pass image_column=."
    )


def _column(header: list[str], name: str | None, usual: Sequence[str], option: str) -> int:
    found = [column for column, title in enumerate(header) if fold(title) in (usual if name is None else [fold(name)])]
    if len(found) == 1:
        return found[0]
    if name is not None and not found:
        raise unknown_name("column", name, [title for title in header if title])
    if name is not None:
        raise ConfigurationError(f"The column {name!r} comes more than once. Rename one.")
    choices = listing(header[column] for column in found or range(len(header)))
    raise ConfigurationError(f"Cannot tell which column to use for {option}=. Pass one of {choices}.")


def _concept_columns(header: list[str], rows: list[list[str]], *, taken: tuple[int, int]) -> list[int]:
    """The named columns in which most of the filled cells are labels. A -1 counts, so that it gets its own message."""
    others = [column for column, title in enumerate(header) if title and column not in taken]
    filled = {column: [row[column] for row in rows if row[column]] for column in others}
    columns = [c for c in others if 2 * sum(0 <= abs(_value(cell)) <= 1 for cell in filled[c]) > len(filled[c])]
    if not columns:
        raise ConfigurationError("No column holds concept labels, such as 1 and 0, or yes and no.")
    if twins := repeated(fold(header[column]) for column in columns):
        raise ConfigurationError(f"The column {twins[0]!r} comes more than once. Rename one.")
    if left_out := [header[column] for column in others if column not in columns]:
        warn(f"These columns hold no concept labels and are left out: {listing(left_out)}. Pass concepts= to choose.")
    return columns


def _problem(header: list[str], row: list[str], image: int, columns: list[int]) -> str | None:
    if any(row[len(header) :]):
        return f"it has {len(row)} cells, and the header has {len(header)}"
    if not row[image]:
        return "it names no image"
    for column in columns:
        if row[column] and not 0 <= _value(row[column]) <= 1:
            cell = row[column]
            return f"{header[column]!r} is {cell!r}, not yes, no or from 0 to 1 (if unknown, pass missing=[{cell!r}])"
    return None


def _value(cell: str) -> float:
    """A cell as a number; NaN if it is none."""
    return _WORDS.get(fold(cell), number(cell))


def number(cell: str) -> float:
    """Read a number with a decimal point or comma; NaN if it is none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
