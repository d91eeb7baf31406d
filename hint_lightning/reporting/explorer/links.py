"""Runs behind symbolic links that lead out of the log directory. They are served only if the user asks for it."""

import os
import time
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hint_lightning.reporting.methods import METHODS

FOLLOW = "HINT_LIGHTNING_FOLLOW_LINKS"
_MOST_FOLDERS = 200  # a link may lead to a whole data set
_SECONDS_REMEMBERED = 30


def follows_links() -> bool:
    """Whether the user has asked to see the runs behind links."""
    return os.environ.get(FOLLOW, "") not in ("", "0")


def links_to_runs(root: Path, roots: Collection[Path]) -> dict[Path, Path]:
    """Map each link under ``root`` that leads to results outside all ``roots`` to its target."""
    links = (Path(folder, name) for folder, names, _ in os.walk(root) for name in sorted(names))
    now = int(time.monotonic() // _SECONDS_REMEMBERED)
    found = {}
    for link in filter(Path.is_symlink, links):
        target = link.resolve()
        is_inside = any(target.is_relative_to(folder) for folder in roots)
        if not is_inside and not root.is_relative_to(target) and _has_results(target, now):
            found[link] = target
    return found


def link_message(name: str) -> str:
    """Say why a run is not shown, and how to see it."""
    return (
        f"{name} is a link to results outside the log directory, so it is left out. "
        f"To follow such links, start again with {FOLLOW}=1 in the environment."
    )


@lru_cache(maxsize=256)
def _has_results(folder: Path, when: int) -> bool:
    """``when`` only makes the remembered answer expire."""
    names = (name for _, _, files in islice(os.walk(folder), _MOST_FOLDERS) for name in files)
    return any(name.endswith(".safetensors") and name.startswith(tuple(METHODS)) for name in names)
