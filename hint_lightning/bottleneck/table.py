"""Read a CSV file of concept and class labels, as people and spreadsheets save it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from numbers import Real
from pathlib import Path

from hint_lightning.concepts.names import fold, repeated
from hint_lightning.core.errors import ConfigurationError, listing, unknown_name, warn
from hint_lightning.data.tables import TOP_ROWS, read_rows, read_text, separators

MAX_TABLE_BYTES = 64 * 2**20

_IMAGE_COLUMNS = ("image", "image id", "image name", "image path", "file", "filename", "file name", "path", "filepath")
_LABEL_COLUMNS = ("label", "class", "target", "diagnosis", "class name", "category")
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "\N{EN DASH}", "\N{EM DASH}"})
_YES = ("yes", "y", "true", "t", "present")
_NO = ("no", "n", "false", "f", "absent")
_OTHER_WORDS = "For other words, pass their meanings, as in values={'irregular': 1, 'none': 0}."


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
    values: Mapping[str, float | None],
    encoding: str,
) -> LabelTable:
    """Read a table; `ConceptImages` describes the options."""
    text = read_text(path, "table", max_bytes=MAX_TABLE_BYTES, encoding=encoding)
    header, body = _header_and_body(text, image_column)
    image = _column(header, image_column, _IMAGE_COLUMNS, "image_column")
    label = _column(header, label_column, _LABEL_COLUMNS, "label_column")
    unknown = _MISSING | {str(word).casefold() for word in missing}
    meanings = _meanings(values)
    written = {line: row + [""] * (len(header) - len(row)) for line, row in body.items()}
    others = [column for column in range(len(header)) if column not in (image, label)]
    cells = {line: _tidied(row, unknown, meanings, others) for line, row in written.items()}
    if concepts is None:
        columns = _concept_columns(header, list(cells.values()), taken=(image, label))
        names = [header[column] for column in columns]
    else:
        columns = [_column(header, name, (), "concepts") for name in concepts]
        names = list(concepts)
    _check_both_answers(header, columns, list(written.values()), list(cells.values()), settled=meanings.keys())
    table = LabelTable(names, rows=[], problems={})
    for line, row in cells.items():
        if problem := _problem(header, row, image, columns):
            table.problems[line] = problem
        else:
            present = tuple(_value(row[column]) for column in columns)
            table.rows.append(Row(line, row[image], present, row[label] or None))
    return table


def _meanings(values: Mapping[str, float | None]) -> dict[str, str]:
    """Check the ``values`` option, and give the cell that stands in for each word."""
    if not isinstance(values, Mapping):
        raise ConfigurationError(f"values must map words to their meanings, as in {{'-1': 0}}; got {values!r:.80}.")
    meanings = {}
    for word, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ConfigurationError(f"values must give each word 0 to 1, or None; got {value!r} for {word!r}.")
        meanings[_word(str(word))] = "" if value is None else str(float(value))
    return meanings


def _word(cell: str) -> str:
    """Spell a cell one way, so that ``-1`` is ``-1.0`` and ``Mild`` is ``mild``."""
    value = number(cell)
    return cell.casefold() if math.isnan(value) else str(value)


def _tidied(row: list[str], unknown: Collection[str], meanings: Mapping[str, str], columns: Sequence[int]) -> list[str]:
    """Blank the cells that mean "unknown", and put in what the user's words mean in these columns."""
    cells = ["" if cell.casefold() in unknown else cell for cell in row]
    if not meanings:
        return cells
    for column in columns:
        cells[column] = meanings.get(_word(row[column]), cells[column])
    return cells


def _check_both_answers(
    header: list[str],
    columns: list[int],
    written: list[list[str]],
    tidied: list[list[str]],
    *,
    settled: Collection[str],
) -> None:
    """Refuse concepts that have only yes, or only no, where the cells that are not understood may be the other."""
    answers = {column: {value for row in tidied if 0 <= (value := _value(row[column])) <= 1} for column in columns}
    has_only_yes = set().union(*answers.values()) == {1}
    doubts = {}
    for column in columns:
        words = {old[column] for old, new in zip(written, tidied, strict=True) if not 0 <= _value(new[column]) <= 1}
        words = {word for word in words if _word(word) not in settled}
        if not has_only_yes:  # else a blank may well be this table's no
            words = {word for word in words if word.casefold() not in _MISSING}
        if words and len(answers[column]) < 2:
            doubts[header[column]] = words
    if doubts:
        others = sorted(set().union(*doubts.values()))
        raise ConfigurationError(
            f"These concepts would not have both yes and no: {listing(doubts, 100)}. Their other cells hold "
            f"{listing(others)}: {_how_to_say(others[:12])}."
        )


def _how_to_say(words: Sequence[str]) -> str:
    return f"pass values={dict.fromkeys(words, 0)} for no, with 1 for yes, or None for unknown"


def _header_and_body(text: str, image_column: str | None) -> tuple[list[str], dict[int, list[str]]]:
    """The header is the first row to name the image column. That decides the separator, and passes over any title."""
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
    """The index of the one column with this name, or without a name, with one of the usual ones."""
    titles = usual if name is None else [fold(name)]
    found = [column for column, title in enumerate(header) if fold(title) in titles]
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
    columns = []
    for column in others:
        filled = [row[column] for row in rows if row[column]]
        labels = [cell for cell in filled if abs(_value(cell)) <= 1]
        if 2 * len(labels) > len(filled):
            columns.append(column)
    if not columns:
        raise ConfigurationError(f"No column holds concept labels, such as 1 and 0, or yes and no. {_OTHER_WORDS}")
    if twins := repeated(fold(header[column]) for column in columns):
        raise ConfigurationError(f"The column {twins[0]!r} comes more than once. Rename one.")
    if left_out := [header[column] for column in others if column not in columns]:
        warn(
            f"These columns hold no concept labels and are left out: {listing(left_out)}. Pass concepts= to choose. "
            + _OTHER_WORDS
        )
    return columns


def _problem(header: list[str], row: list[str], image: int, columns: list[int]) -> str | None:
    """What is wrong with a row, if anything."""
    if any(row[len(header) :]):
        return f"it has {len(row)} cells, and the header has {len(header)}"
    if not row[image]:
        return "it names no image"
    for column in columns:
        cell = row[column]
        if cell and not 0 <= _value(cell) <= 1:
            return f"{header[column]!r} is {cell!r}, not yes, no or from 0 to 1 ({_how_to_say([cell])})"
    return None


def _value(cell: str) -> float:
    """A cell as a number; NaN if it is none."""
    word = fold(cell)
    if word in _YES:
        return 1.0
    if word in _NO:
        return 0.0
    return number(cell)


def number(cell: str) -> float:
    """Read a number with a decimal point or comma; NaN if it is none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
