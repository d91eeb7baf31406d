"""Checks of the options that several methods take under one name."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from hint_lightning.core.errors import ConfigurationError, check_count, unknown_name

T = TypeVar("T")


def from_keywords(options_type: type[T], keywords: Mapping[str, Any]) -> T:
    """Build a dataclass of options; a misspelt keyword gets the nearest names."""
    known = [option.name for option in fields(options_type)]  # type: ignore[arg-type]
    for keyword in sorted(keywords.keys() - known):
        raise unknown_name("option", keyword, known)
    return options_type(**keywords)


def from_arguments(options_type: type[T], arguments: Mapping[str, Any]) -> T:
    """Build a dataclass of options from a constructor's arguments of the same names."""
    return options_type(**{option.name: arguments[option.name] for option in fields(options_type)})  # type: ignore[arg-type]


def check_names(option: str, names: object) -> None:
    """Refuse anything but a name, a list of names or None."""
    listed = isinstance(names, Sequence) and len(names) > 0 and all(isinstance(name, str) for name in names)
    if names is not None and not listed:
        raise ConfigurationError(f"{option} must be a name, a list of names or None; got {names!r}.")


def check_sampling(max_images: int | None, seed: int, *, fewest: int = 1) -> None:
    """Check the options that choose images."""
    check_count("seed", seed, minimum=0)
    if max_images is not None:
        check_count("max_images", max_images, minimum=fewest)
