"""Find the marks and backgrounds by which a classifier recognises a class, and repair a copy of it."""

from hint_lightning.shortcuts.repairing import Accuracies, RepairReport, repair
from hint_lightning.shortcuts.result import Exhibit, ShortcutHistory, ShortcutResult, Suspect
from hint_lightning.shortcuts.search import find_shortcuts

__all__ = [
    "Accuracies",
    "Exhibit",
    "RepairReport",
    "ShortcutHistory",
    "ShortcutResult",
    "Suspect",
    "find_shortcuts",
    "repair",
]
