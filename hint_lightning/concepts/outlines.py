"""Hierarchies as indented text, by spaces, bullets, a repeated mark or the lines that ``tree`` draws."""

import re
from collections import Counter
from collections.abc import Set

from hint_lightning.concepts.limits import MAX_DEPTH, check_limit
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import clean, fold
from hint_lightning.core.errors import ConfigurationError

_MARGIN = re.compile(r"(?:[\s│├└─]|[|`+]--|\|(?=\s)|[-*+•]+(?=\s))*")
_RULE = re.compile(r"#.*|[-=~]{3,}|")
_MARKS = "-*+.>=~_#•·\N{EN DASH}\N{EM DASH}"


def marks_to_spaces(text: str) -> str:
    """Indent by spaces an outline whose levels are counted by one mark, as in ``-- dog`` and ``---- pug``."""
    lines = [line for line in text.split("\n") if line.strip(_MARKS + " \t")]
    starts = Counter(line[0] for line in lines)
    if not lines or any(re.match(r"[\s|│]|\+-", line) for line in lines):
        return text
    mark = max(_MARKS, key=lambda mark: starts[mark] if mark != "#" or starts[mark] == len(lines) else 0)
    if 3 * starts[mark] < len(lines):
        return text
    margin = rf"^{re.escape(mark)}+(?: +{re.escape(mark)}+(?= ))*[ \t]*"
    return re.sub(margin, lambda found: " " * found[0].count(mark), text, flags=re.MULTILINE)


def outline_links(text: str, classes: Set[str]) -> list[Link]:
    """Link each line to the nearest line above it that is indented less.

    Args:
        text: One name a line. Blank lines, rules and lines that start with ``#`` are skipped.
        classes: The folded class names, if known; they tell a title from a class that stands alone.
    """
    links: list[Link] = []
    path: list[tuple[int, str]] = []
    for number, indent, name in _without_title(_lines(text), classes):
        if path and indent < path[-1][0] and indent not in dict(path):
            raise ConfigurationError(f"Uneven indentation: {name!r} in line {number} lines up with no line above it.")
        path = [step for step in path if step[0] < indent]
        links.append((path[-1][1] if path else None, name))
        path.append((indent, name))
        check_limit(len(path), MAX_DEPTH, "levels")
    return links


def _lines(text: str) -> list[tuple[int, int, str]]:
    """Give each name with its line number and the column at which it starts."""
    lines = []
    for number, line in enumerate(text.expandtabs(4).split("\n"), 1):
        rest = _MARGIN.sub("", line, count=1)
        if not _RULE.fullmatch(name := clean(rest.rstrip().removesuffix(":"))):
            lines.append((number, len(line) - len(rest), name))
    return lines


def _without_title(lines: list[tuple[int, int, str]], classes: Set[str]) -> list[tuple[int, int, str]]:
    """Drop the first lines that have nothing under them and are no class; with no classes, those above a gap."""
    for start in range(len(lines) - 1):
        (number, indent, name), (next_number, next_indent, _) = lines[start : start + 2]
        if next_indent > indent or fold(name) in classes:
            return lines[start:] if classes else lines
        if not classes and next_number > number + 1 and len({line[1] for line in lines}) > 1:
            return lines[start + 1 :]
    return lines
