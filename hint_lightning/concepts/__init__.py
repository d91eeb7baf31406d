"""Concept hierarchies: which classes lie under which concepts."""

from hint_lightning.concepts.hierarchy import ConceptHierarchy
from hint_lightning.concepts.option import HierarchySpec, as_hierarchy

__all__ = ["ConceptHierarchy", "HierarchySpec", "as_hierarchy"]
