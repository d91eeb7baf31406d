"""Hierarchies as indented text, by spaces, bullets, repeated bullets or the lines that ``tree`` draws."""

import re
from collections import Counter
from collections.abc import Set
from typing import NamedTuple

from hint_lightning.concepts.graph import MAX_DEPTH, check_limit
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import clean, fold
from hint_lightning.core.errors import ConfigurationError

_MARGIN = re.compile(r"(?:[\s│├└─]|[|`+]--|\|(?=\s)|[-*+•]+(?=\s))*")
_RULE = re.compile(r"#.*|[-=~]{3,}|")
_BULLETS = "-*+.>=~_#•·\N{EN DASH}\N{EM DASH}"


class _OutlineLine(NamedTuple):
    """A name, with its line's number and the column at which it starts."""

    number: int
    indent: int
    name: str


def bullets_to_spaces(text: str) -> str:
    """Indent by spaces an outline whose levels are counted in bullets, as in ``-- dog`` and ``---- pug``."""
    lines = [line for line in text.split("\n") if line.strip(_BULLETS + " \t")]
    if not lines or any(re.match(r"[\s|│]|\+-", line) for line in lines):
        return text
    starts = Counter(line[0] for line in lines)
    if starts["#"] < len(lines):  # it starts comments, unless it starts every line
        starts["#"] = 0
    bullet = max(_BULLETS, key=starts.__getitem__)
    if 3 * starts[bullet] < len(lines):
        return text
    margin = rf"^{re.escape(bullet)}+(?: +{re.escape(bullet)}+(?= ))*[ \t]*"
    return re.sub(margin, lambda found: " " * found[0].count(bullet), text, flags=re.MULTILINE)


def outline_links(text: str, classes: Set[str]) -> list[Link]:
    """Link each line to the nearest line above it that is indented less.

    Args:
        text: One name a line. Blank lines, rules and lines that start with ``#`` are skipped.
        classes: The folded class names, if known; they tell a title from a class that stands alone.
    """
    links: list[Link] = []
    path: list[_OutlineLine] = []  # from a root down to the line before
    for line in _without_title(_lines(text), classes):
        indents = [above.indent for above in path]
        if path and line.indent < indents[-1] and line.indent not in indents:
            raise ConfigurationError(
                f"Uneven indentation: {line.name!r} in line {line.number} lines up with no line above it."
            )
        path = [above for above in path if above.indent < line.indent]
        parent = path[-1].name if path else None
        links.append((parent, line.name))
        path.append(line)
        check_limit(len(path), MAX_DEPTH, "levels")
    return links


def _lines(text: str) -> list[_OutlineLine]:
    lines = []
    for number, line in enumerate(text.expandtabs(4).split("\n"), 1):
        rest = _MARGIN.sub("", line, count=1)
        name = clean(rest.rstrip().removesuffix(":"))
        if not _RULE.fullmatch(name):
            lines.append(_OutlineLine(number, indent=len(line) - len(rest), name=name))
    return lines


def _without_title(lines: list[_OutlineLine], classes: Set[str]) -> list[_OutlineLine]:
    """Drop the first lines that have nothing under them and are no class; with no classes, those above a gap."""
    has_levels = len({line.indent for line in lines}) > 1
    for start in range(len(lines) - 1):
        line, following = lines[start : start + 2]
        if following.indent > line.indent or fold(line.name) in classes:
            return lines[start:] if classes else lines
        is_above_gap = following.number > line.number + 1
        if not classes and is_above_gap and has_levels:
            return lines[start + 1 :]
    return lines
