"""Find the concepts that nobody labelled: directions that many of a layer's cells share."""

from hint_lightning.patterns.curves import PatternCurves
from hint_lightning.patterns.finder import find_patterns
from hint_lightning.patterns.history import PatternHistory, PatternResult
from hint_lightning.patterns.result import Example, Pattern, Patterns

__all__ = ["Example", "Pattern", "PatternCurves", "PatternHistory", "PatternResult", "Patterns", "find_patterns"]
