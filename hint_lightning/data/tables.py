"""The one reader of CSV files, for hierarchies and labels. ``what`` names the file in its errors."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hint_lightning.core.errors import ConfigurationError

TOP_ROWS = 20
_TOP_CHARACTERS = 2**17  # the csv module's limit on one cell, which a wrong separator could pass


def read_text(path: Path, what: str, *, max_bytes: int, encoding: str | None = None) -> str:
    """Read a file as UTF-8, or in ``encoding`` where the caller has that option."""
    try:
        if path.stat().st_size > max_bytes:
            raise ConfigurationError(f"The {what} is too large: it has more than {max_bytes:,} bytes.")
        return path.read_text(encoding=encoding or "utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"Cannot read the {what}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        problem = f"it is not {encoding or 'UTF-8'} text. Save it as UTF-8{', or pass encoding=' if encoding else ''}"
        raise ConfigurationError(f"Cannot read the {what}: {problem}.") from error


def separators(text: str) -> dict[str, int]:
    """Count the top rows that each separator divides, the likeliest separator first."""
    tops = {mark: islice(read_rows(text[:_TOP_CHARACTERS], mark, "table"), TOP_ROWS) for mark in "\t;|,"}
    counts = {mark: sum(sum(map(bool, row)) > 1 for _, row in rows) for mark, rows in tops.items()}
    return dict(sorted(counts.items(), key=lambda item: (-item[1], -text.count(item[0]))))


def read_rows(text: str, separator: str, what: str, *, check_quotes: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Give each row that is no blank or comment, with its line. ``check_quotes`` refuses a cell that holds rows."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if check_quotes and any("\n" in cell and separator in cell for cell in row):
                raise csv.Error("a quote is not closed")
            cells = [" ".join(cell.split()) for cell in row]
            if any(cells) and not cells[0].lower().startswith(("# ", "sep=")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigurationError(f"Cannot read the {what} from line {line}: {error}.") from error
