"""What a method has to show, in a form that loggers, the terminal and the explorer can all take."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from PIL import Image

Cell = str | int | float | None

_NUMBER_COLUMN_WIDTH = 12  # in letters


@dataclass(frozen=True)
class Picture:
    """A picture that is drawn only if someone will see it, and a sentence on how to read it.

    It is taken to show the user's images, and goes only where ``show_images`` allows, unless it is a `Chart`.
    """

    draw: Callable[[], Image.Image]
    caption: str = ""


class Chart(Picture):
    """A picture that holds no input pixel, and may go to every logger."""


@dataclass(frozen=True)
class Table:
    """Rows of plain values. None and NaN show as a dash."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def cells(self) -> list[list[str]]:
        """The rows as one-line text."""
        return [[_cell_text(cell) for cell in row] for row in self.rows]

    def to_text(self) -> str:
        """Align the columns for a terminal. What the terminal cannot encode is written as escapes."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        rows = []
        for row in [self.columns, *self.cells()]:
            rows.append([encodable(cell, encoding) for cell in row])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.caption:
            lines.insert(0, encodable(self.caption, encoding))
        return "\n".join(lines)

    def to_markdown(self) -> str:
        """Write Markdown in which every cell stays plain text."""
        rule = "|" + " --- |" * len(self.columns)
        body = [_markdown_row(row) for row in self.cells()]
        return "\n".join([_escape(self.caption), "", _markdown_row(self._padded_headings()), rule, *body])

    def _padded_headings(self) -> list[str]:
        """TensorBoard narrows all columns of a wide table alike, and would break a number that just fills its own."""
        headings = []
        for place, heading in enumerate(self.columns):
            has_numbers = any(isinstance(row[place], int | float) for row in self.rows)
            padding = ["\N{NO-BREAK SPACE}"] * ((_NUMBER_COLUMN_WIDTH - len(heading)) // 2)
            headings.append(" ".join([*padding, heading, *padding]) if has_numbers else heading)
        return headings


@dataclass(frozen=True)
class Conclusion:
    """A finding in words, for the top of a method's page in the explorer.

    Attributes:
        kind: How much it matters.
        subject: What it is about. Alarms with one subject are the same alarm, in whichever snapshot.
        text: One or two sentences.
        tag: The picture or table that shows it.
        advice: What to do about it, if anything.
        replaces: A warning of the snapshot that says the same, and so is left off the page.
    """

    kind: Literal["alarm", "warning", "result"]
    subject: str
    text: str
    tag: str
    advice: str = ""
    replaces: str = ""


@dataclass(frozen=True)
class Report:
    """Scalars, pictures and tables by tag. The method's name is put in front of each tag when it is logged.

    ``slow_tables`` are made only when they are logged, which is beside the training.
    """

    scalars: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    findings: list[Conclusion] = field(default_factory=list)
    slow_tables: dict[str, Callable[[], Table]] = field(default_factory=dict)

    def dated(self, moment: str) -> "Report":
        """Start each table's caption with its moment, as TensorBoard shows only a step of its own counting."""

        def date(table: Table) -> Table:
            return replace(table, caption=f"{moment.capitalize()}. {table.caption}")

        def date_later(make: Callable[[], Table]) -> Callable[[], Table]:
            return lambda: date(make())

        tables = {tag: date(table) for tag, table in self.tables.items()}
        slow_tables = {tag: date_later(make) for tag, make in self.slow_tables.items()}
        return replace(self, tables=tables, slow_tables=slow_tables)

    def with_scalars_in(self, group: str) -> "Report":
        """Put a text before the tag of each scalar."""
        return replace(self, scalars={group + tag: value for tag, value in self.scalars.items()})


def tag_part(name: str) -> str:
    """Make a user's name safe inside a tag, where a slash would start a new group."""
    return _cell_text(name).replace("/", "\N{DIVISION SLASH}")


def counted(count: int, thing: str) -> str:
    """A count with its noun, as in "1 seed" and "3 seeds"."""
    return f"{count} {thing}" if count == 1 else f"{count} {thing}s"


def encodable(text: str, encoding: str = "utf-8") -> str:
    """Escape what an encoding lacks. Even UTF-8 lacks the surrogates that stand for odd bytes in a folder's name."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def printable(text: str) -> str:
    """Escape what the terminal cannot encode."""
    return encodable(text, getattr(sys.stdout, "encoding", None) or "utf-8")


def _cell_text(cell: Cell) -> str:
    if cell is None or cell != cell:
        return "-"
    if isinstance(cell, float):
        return f"{cell:.3f}"
    return re.sub(r"[\x00-\x1f\x7f]", " ", encodable(str(cell)))


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|#!~]", lambda match: f"&#{ord(match[0])};", encodable(text))
