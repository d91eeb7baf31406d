"""Read a CSV file of concept and class labels, as people and spreadsheets save it."""

import csv
import io
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from hint_lightning.concepts.names import clean, fold, repeated
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name, warn

MAX_TABLE_BYTES = 64 * 2**20

_DELIMITERS = ",;\t|"
_TOP_ROWS = 20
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
    header, body = _header_and_body(_text(path, encoding), image_column)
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


def _text(path: Path, encoding: str) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise ConfigurationError(f"The table is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB.")
        return path.read_text(encoding=encoding)
    except OSError as error:
        raise ConfigurationError(f"Cannot read the table: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise ConfigurationError(
            f"The table is not {encoding} text. Save it as UTF-8 CSV, or pass encoding=."
        ) from error


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are neither empty nor comments, each with the line on which it starts."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cell.count(delimiter) > 1 and "\n" in cell for cell in row) and text.count('"') % 2:
                raise csv.Error("a quote is not closed")
            if any(cells := [clean(cell) for cell in row]) and not cells[0].startswith("# "):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigurationError(f"Cannot read the table from line {line}: {error}.") from error


def _header_and_body(text: str, image_column: str | None) -> tuple[list[str], dict[int, list[str]]]:
    """The header is the first row to name the image column. That settles the delimiter, and passes over any title."""
    names = _IMAGE_COLUMNS if image_column is None else [fold(image_column)]
    top = "\n".join(islice(filter(str.strip, text.split("\n", 10 * _TOP_ROWS)), _TOP_ROWS))
    for delimiter in sorted(_DELIMITERS, key=top.count, reverse=True):
        rows = _rows(text, delimiter)
        for _, header in islice(rows, _TOP_ROWS):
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
