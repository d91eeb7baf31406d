"""The terms that names are made of."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from os import PathLike
from pathlib import Path

from hint_lightning.concepts.names import clean, fold
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.tables import read_text

Vocabulary = Sequence[str] | str | Path | None

MAX_TERMS = 20_000
MAX_TERM_LENGTH = 200
_EVERYDAY = Path(__file__).parent / "data" / "vocabulary.txt"
_REFERENCES = 128


@cache
def everyday_terms() -> tuple[str, ...]:
    """The default vocabulary: objects, parts, materials, textures, colours and scenes from WordNet."""
    return read_vocabulary(_EVERYDAY)


def with_everyday_terms(concepts: Iterable[str]) -> tuple[str, ...]:
    """Add a run's own concepts to the default vocabulary. Mere numbers, such as "class 3", say nothing."""
    words = [name for name in concepts if not re.fullmatch(r"(class |n)?\d+", name)]
    return distinct([*words, *everyday_terms()])


def reference_terms() -> tuple[str, ...]:
    """An even spread of the everyday terms. An image shows few of them, so they tell what "absent" looks like in it."""
    terms = everyday_terms()
    return tuple(terms[place * len(terms) // _REFERENCES] for place in range(_REFERENCES))


def read_vocabulary(source: Iterable[str] | str | PathLike[str]) -> tuple[str, ...]:
    """Take a list of terms, or a UTF-8 file with one on each line. Blank lines and ``#`` comments are skipped."""
    if isinstance(source, str | PathLike):
        what = f"vocabulary file {source}"
        lines = read_text(Path(source).expanduser(), what, max_bytes=MAX_TERMS * MAX_TERM_LENGTH).splitlines()
        return checked_terms(f"The {what}", [line for line in lines if not line.lstrip().startswith("#")])
    return checked_terms("vocabulary", source)


def checked_terms(option: str, terms: Iterable[str]) -> tuple[str, ...]:
    """Give the `distinct` terms, or an error that says what is wrong with them."""
    listed = None
    if isinstance(terms, Iterable) and not isinstance(terms, str | bytes):
        listed = list(terms)
    if listed is None or not all(isinstance(term, str) for term in listed):
        raise ConfigurationError(f"{option} must be a list of texts; got {terms!r:.80}.")
    found = distinct(listed) if len(listed) <= 2 * MAX_TERMS else ()  # a huge list is refused unread
    if not 0 < len(found) <= MAX_TERMS:
        raise ConfigurationError(f"{option} must hold from 1 to {MAX_TERMS:,} terms; got {len(listed):,} entries.")
    longest = max(found, key=len)
    if len(longest) > MAX_TERM_LENGTH:
        raise ConfigurationError(
            f"{option} has a term of more than {MAX_TERM_LENGTH} characters, {longest[:40]!r}. Give one on each line."
        )
    return found


def distinct(terms: Iterable[str]) -> tuple[str, ...]:
    """Tidy the spaces, and keep the first of those that differ only in case, hyphens or underscores."""
    firsts: dict[str, str] = {}
    for term in filter(None, map(clean, terms)):
        firsts.setdefault(fold(term), term)
    return tuple(firsts.values())
