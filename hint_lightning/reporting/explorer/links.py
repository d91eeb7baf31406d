"""Runs behind symbolic links that lead out of the log directory. They are served only if the user asks for it."""

import os
import time
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hint_lightning.reporting.methods import METHODS

FOLLOW = "HINT_LIGHTNING_FOLLOW_LINKS"
_MOST_FOLDERS, _SECONDS_REMEMBERED = 200, 30  # a link may lead to a whole data set


def follows_links() -> bool:
    """Whether the user has asked to see the runs behind links."""
    return os.environ.get(FOLLOW, "") not in ("", "0")


def links_to_runs(root: Path, roots: Collection[Path]) -> dict[Path, Path]:
    """Map each link under ``root`` that leads to results outside all ``roots`` to its target."""
    links = (Path(folder, name) for folder, names, _ in os.walk(root) for name in sorted(names))
    targets = {link: link.resolve() for link in links if link.is_symlink()}
    now = int(time.monotonic() // _SECONDS_REMEMBERED)
    return {
        link: target
        for link, target in targets.items()
        if not any(map(target.is_relative_to, roots)) and not root.is_relative_to(target) and _has_results(target, now)
    }


def link_message(name: str) -> str:
    """Say why a run is not shown, and how to see it."""
    return (
        f"{name} is a link to results outside the log directory, so it is left out. "
        f"To follow such links, start again with {FOLLOW}=1 in the environment."
    )


@lru_cache(maxsize=256)
def _has_results(folder: Path, when: int) -> bool:
    names = (name for _, _, files in islice(os.walk(folder), _MOST_FOLDERS) for name in files)
    return any(name.endswith(".safetensors") and name.startswith(tuple(METHODS)) for name in names)
