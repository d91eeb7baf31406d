"""What a method has to show, in a form that loggers, the terminal and the explorer can all take."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from PIL import Image

Cell = str | int | float | None


@dataclass(frozen=True)
class Picture:
    """A picture that is drawn only if someone will see it, and a sentence on how to read it."""

    draw: Callable[[], Image.Image]
    caption: str = ""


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
        rows = [[encodable(cell, encoding) for cell in row] for row in [self.columns, *self.cells()]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([encodable(self.caption, encoding), *lines] if self.caption else lines)

    def to_markdown(self) -> str:
        """Write Markdown in which every cell stays plain text."""
        header, *body = ("| " + " | ".join(map(_escape, row)) + " |" for row in [self.columns, *self.cells()])
        return "\n".join([_escape(self.caption), "", header, "|" + " --- |" * len(self.columns), *body])


@dataclass(frozen=True)
class Conclusion:
    """A conclusion for the explorer's first view.

    Attributes:
        kind: How much it matters.
        subject: What it is about. A later snapshot's finding of the same kind and subject takes its place.
        text: One or two sentences.
        tag: The picture or table that shows it.
    """

    kind: Literal["alarm", "warning", "result"]
    subject: str
    text: str
    tag: str


@dataclass(frozen=True)
class Report:
    """Scalars, pictures and tables by tag. The method's name is put in front of each tag when it is logged."""

    scalars: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    findings: list[Conclusion] = field(default_factory=list)

    def dated(self, moment: str) -> "Report":
        """Start each table's caption with its moment, as TensorBoard shows only a step of its own counting."""
        tables = {tag: replace(t, caption=f"{moment.capitalize()}. {t.caption}") for tag, t in self.tables.items()}
        return replace(self, tables=tables)


def tag_part(name: str) -> str:
    """Make a user's name safe inside a tag, where a slash would start a new group."""
    return _cell_text(name).replace("/", "\N{DIVISION SLASH}")


def encodable(text: str, encoding: str = "utf-8") -> str:
    """Escape what an encoding lacks. Even UTF-8 lacks the surrogates that stand for odd bytes in a folder's name."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _cell_text(cell: Cell) -> str:
    if cell is None or cell != cell:
        return "-"
    return f"{cell:.3f}" if isinstance(cell, float) else re.sub(r"[\x00-\x1f\x7f]", " ", encodable(str(cell)))


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|#!~]", lambda match: f"&#{ord(match[0])};", encodable(text))
