"""The concept hierarchy that users build and results carry."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ready_made
from hint_lightning.concepts.defaults import default_concepts, distinct_concepts
from hint_lightning.concepts.formats.files import read_concepts
from hint_lightning.concepts.graph import Concept, Graph
from hint_lightning.concepts.links import Link, are_labels, linked_concepts, nested_links
from hint_lightning.concepts.names import ambiguous_name, by_folded, class_names, fold, numbered, raise_together
from hint_lightning.concepts.wordnet import imagenet_ids, wordnet_concepts
from hint_lightning.core.errors import ConfigurationError, StoreError, describe, unknown_name

MAX_SELECTED = 4096
_MOST_LOOKED_UP = 50  # each search for the nearest names goes through all concepts

LabelOrder = Literal["given", "standard", "unknown"]


class ConceptHierarchy:
    """Says which classes lie under which concepts, such as husky and pug under dog, and dog under animal.

    Every class is a concept too, and a concept may have several parents. Build a hierarchy with a class method; it
    never changes afterwards. Wherever a concept is asked for, its name, WordNet id or synset name will do, and
    ``"class 2"`` is the class with label 2.

    Example:
        >>> from hint_lightning import ConceptHierarchy
        >>> hierarchy = ConceptHierarchy.from_dict(
        ...     {"animal": ["dog", "bird"], "dog": ["husky", "pug"]}, classes=["husky", "pug", "bird", "car"]
        ... )
        >>> hierarchy.classes_of("animal")
        [0, 1, 2]
        >>> hierarchy.parents("dog"), hierarchy.children("dog")
        (('animal',), ('husky', 'pug'))
        >>> hierarchy.is_ancestor("animal", "pug"), hierarchy.depth("pug")
        (True, 2)
        >>> hierarchy.membership(["animal", "dog"]).int().tolist()  # classes, concepts
        [[1, 1], [1, 1], [1, 0], [0, 0]]
        >>> hierarchy.restricted_to(["animal", "pug"]).parents("pug")
        ('animal',)
        >>> hierarchy.with_classes(["car", "pug"]).classes_of("dog")
        [1]
    """

    def __init__(self, classes: Sequence[str], concepts: Sequence[Concept]) -> None:
        self._classes = tuple(classes)
        self._graph = Graph(concepts)
        self._concepts = tuple(self._graph.nodes)
        self._label_order: LabelOrder = "given"

    def _marked(self, label_order: LabelOrder) -> Self:
        """Finish building, by saying where the labels come from."""
        self._label_order = label_order
        return self

    @classmethod
    def _written(cls, classes: Sequence[str], concepts: Sequence[Concept], *, has_classes: bool) -> Self:
        """Build from a mapping or file. The order in which it lists names says nothing of their labels."""
        is_known = has_classes or are_labels(classes)
        return cls._arranged(classes, concepts)._marked("given" if is_known else "unknown")

    @classmethod
    def _arranged(cls, classes: Sequence[str], concepts: Sequence[Concept]) -> Self:
        """Build with the concepts in hierarchy order."""
        return cls(classes, Graph(concepts).depth_first())

    @classmethod
    def from_dict(cls, mapping: Mapping[Any, Any], classes: Iterable[str] | None = None) -> Self:
        """Build from a mapping, flat or nested, of each concept to what lies directly under it.

        Args:
            mapping: Such as ``{"animal": ["dog", "bird"], "dog": ["husky", "pug"]}``.
            classes: The class names in label order. Without them, a run takes the labels from the data set's names.
        """
        if not isinstance(mapping, Mapping):
            raise ConfigurationError(f"from_dict needs a mapping of concepts to their children; got {mapping!r:.80}.")
        return cls._written(*linked_concepts(nested_links(mapping), classes), has_classes=classes is not None)

    @classmethod
    def from_file(cls, path: str | PathLike[str], classes: Iterable[str] | None = None) -> Self:
        """Read JSON or YAML (mappings or records), a table (pairs, levels or a row per class) or an outline.

        Args:
            path: A UTF-8 file; its suffix tells the format.
            classes: The class names in label order. Without them, a run takes the labels from the data set's names.

        Example:
            >>> from pathlib import Path
            >>> from hint_lightning import ConceptHierarchy
            >>> _ = Path("concepts.yaml").write_text("pet: [cat, dog]")
            >>> ConceptHierarchy.from_file("concepts.yaml", classes=["dog", "fox", "cat"]).classes_of("pet")
            [0, 2]
        """
        return cls._written(*read_concepts(path, classes), has_classes=classes is not None)

    @classmethod
    def from_wordnet(cls, classes: Iterable[str]) -> Self:
        """Take the classes' ancestors from WordNet 3.0.

        Args:
            classes: In label order: ids (``n02084071``), synset names (``dog.n.01``) or nouns with one sense.
                The ids and synset names of ImageNet-1k work offline; the rest need NLTK's WordNet corpus.

        Example:
            >>> from hint_lightning import ConceptHierarchy
            >>> ids = ["n02110958", "n02123045", "n02099601"]  # pug, tabby cat, golden retriever
            >>> ConceptHierarchy.from_wordnet(ids).classes_of("dog")
            [0, 2]
        """
        return cls._arranged(*wordnet_concepts(classes))

    @classmethod
    def flat(cls, classes: Iterable[str]) -> Self:
        """Make one concept of each class, and no groups."""
        names = class_names(classes)
        return cls(names, [Concept(name, labels=(label,)) for label, name in enumerate(names)])

    @classmethod
    def imagenet(cls, subset: str | None = None) -> Self:
        """Give WordNet's hierarchy over the 1000 ImageNet classes, or over a subset with labels of its own from 0.

        Args:
            subset: ``"imagenette"``, ``"imagewoof"``, ``"imagenet_a"``, ``"imagenet_r"`` or ``"mini_imagenet"``.

        Example:
            >>> from hint_lightning import ConceptHierarchy
            >>> hierarchy = ConceptHierarchy.imagenet("imagenette")
            >>> len(hierarchy.classes), hierarchy.classes_of("animal")
            (10, [0, 1])
        """
        ids = imagenet_ids() if subset is None else ready_made.subset_ids(subset)
        return cls.from_wordnet(ids)._marked("standard")

    @classmethod
    def cifar10(cls) -> Self:
        """Group CIFAR-10 into animals and vehicles, and kinds of each."""
        return cls._alphabetical(ready_made.CIFAR10)

    @classmethod
    def cifar100(cls) -> Self:
        """Group CIFAR-100 into its 20 superclasses, and those into broader concepts."""
        return cls._alphabetical(ready_made.CIFAR100)

    @classmethod
    def fashion_mnist(cls) -> Self:
        """Group Fashion-MNIST into clothing and footwear."""
        return cls.from_dict(ready_made.FASHION_MNIST, ready_made.FASHION_MNIST_CLASSES)._marked("standard")

    @classmethod
    def voc(cls, *, background: bool = False) -> Self:
        """Group the 20 PASCAL VOC classes; with ``background``, label 0 is ``__background__`` and they follow."""
        return cls._alphabetical(ready_made.VOC, first=["__background__"] if background else [])

    @classmethod
    def _alphabetical(cls, mapping: Mapping[str, Any], first: Sequence[str] = ()) -> Self:
        """Build with the leaves labelled in alphabetical order, after any classes that come ``first``."""
        return cls.from_dict(mapping, [*first, *sorted(cls.from_dict(mapping).classes)])._marked("standard")

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names in label order."""
        return self._classes

    @property
    def concepts(self) -> tuple[str, ...]:
        """All concepts' names in hierarchy order: depth first, parents before children."""
        return self._concepts

    @property
    def label_order(self) -> LabelOrder:
        """Where the labels come from: you, a ready-made hierarchy, or nowhere yet, if it was built without classes."""
        return self._label_order

    def class_aliases(self) -> list[tuple[str, ...]]:
        """List, for each class, the other names that it answers to, such as its WordNet id."""
        nodes = self._graph.nodes
        return [nodes[name].aliases if name in nodes else () for name in self._classes]

    def resolve(self, concept: str) -> str:
        """Give the name of a concept, from that name in any case or spacing, a WordNet id or a synset name."""
        if not isinstance(concept, str):
            raise ConfigurationError(f"A concept is given by its name or WordNet id; got {concept!r:.80}.")
        if concept in self._graph.nodes:
            return concept
        matches = self._spellings.get(fold(concept), [])
        if not matches:
            raise unknown_name("concept", concept, self._concepts)
        if len(matches) > 1:
            senses = (" or ".join([name, *self._graph.nodes[name].aliases[:1]]) for name in matches)
            raise ambiguous_name(concept, senses)
        return matches[0]

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """The concepts that each folded name or alias may mean. Names go first, and numbers last."""
        aliases = by_folded((alias, name) for name, node in self._graph.nodes.items() for alias in node.aliases)
        kept = {label: name for label, name in enumerate(self._classes) if name in self._graph.nodes}
        numbers = {numbered(label): [name] for label, name in kept.items()}
        return numbers | aliases | by_folded((name, name) for name in self._concepts)

    def classes_of(self, concept: str) -> list[int]:
        """List the labels under a concept, in rising order."""
        return sorted(self._graph.members[self.resolve(concept)])

    def parents(self, concept: str) -> tuple[str, ...]:
        """List the concepts directly above one."""
        return self._graph.nodes[self.resolve(concept)].parents

    def children(self, concept: str) -> tuple[str, ...]:
        """List the concepts directly below one."""
        return tuple(self._graph.children[self.resolve(concept)])

    def depth(self, concept: str) -> int:
        """Count the links on the longest way up to a root; a root has depth 0."""
        return self._graph.depths[self.resolve(concept)]

    def is_ancestor(self, ancestor: str, concept: str) -> bool:
        """Tell whether ``ancestor`` lies above ``concept``. No concept is its own ancestor."""
        return self.resolve(ancestor) in self._graph.ancestors(self.resolve(concept))

    def select(self, concepts: str | Iterable[str] | None = None) -> list[str]:
        """Turn the ``concepts`` option into names, in hierarchy order.

        Args:
            concepts: None for at most 32 familiar, well-populated ones; ``"all"`` for one of each distinct class
                set; or one or more names. The first two leave out a concept that covers every class, since no image
                would lack it.
        """
        if concepts is None:
            return default_concepts(self._graph, len(self._classes))
        if isinstance(concepts, str) and concepts == "all":
            chosen = set(distinct_concepts(self._graph, len(self._classes)))
        else:
            chosen = set(self._resolve_each(concepts))
        if not chosen:
            raise ConfigurationError("No concept is selected. Name at least one, or leave concepts as None.")
        if len(chosen) > MAX_SELECTED:
            raise ConfigurationError(
                f"Too many concepts: {len(chosen):,} are selected, and the limit is {MAX_SELECTED:,}. "
                "Name fewer, or leave concepts as None."
            )
        return [name for name in self._concepts if name in chosen]

    def _resolve_each(self, names: str | Iterable[str]) -> list[str]:
        if isinstance(names, str) or not isinstance(names, Iterable):
            return [self.resolve(names)]
        resolved = []
        errors = []
        for name in names:
            try:
                resolved.append(self.resolve(name))
            except ConfigurationError as error:
                errors.append(error)
            if len(errors) == _MOST_LOOKED_UP:
                break
        raise_together(errors)
        return resolved

    def membership(self, names: Iterable[str]) -> Tensor:
        """Say which classes lie under each concept, in a boolean CPU tensor ``(classes, len(names))``."""
        columns = [self.classes_of(name) for name in self._resolve_each(names)]
        matrix = np.zeros((len(self._classes), len(columns)), dtype=bool)
        for column, labels in enumerate(columns):
            matrix[labels, column] = True
        return torch.from_numpy(matrix)

    def restricted_to(self, names: Iterable[str]) -> Self:
        """Keep only these concepts, in this order, each under its nearest kept ancestors.

        The classes and class sets stay. A dropped concept still resolves if a kept one has exactly its classes.
        """
        distinct = list(dict.fromkeys(self._resolve_each(names)))
        return self._derived(self._classes, self._graph.restricted(distinct))

    def _derived(self, classes: Sequence[str], concepts: Sequence[Concept]) -> Self:
        """Build a variant. Labels that were unknown stay so."""
        return type(self)(classes, concepts)._marked("unknown" if self._label_order == "unknown" else "given")

    def with_classes(self, classes: Iterable[str]) -> Self:
        """Give the hierarchy for a data set that has its classes in another order, or only some of them.

        Concepts that are left without a class are dropped.
        """
        names = class_names(self._resolve_each(classes))
        strays = sorted(set(names).difference(self._classes))
        raise_together([unknown_name("class", name, self._classes) for name in strays[:_MOST_LOOKED_UP]])
        labels = {name: label for label, name in enumerate(names)}
        moved = {old: labels[name] for old, name in enumerate(self._classes) if name in labels}
        concepts = [
            node._replace(labels=tuple(moved[old] for old in node.labels if old in moved))
            for node in self._graph.nodes.values()
        ]
        return self._arranged(names, concepts)

    def with_more_classes(self, classes: Iterable[str]) -> Self:
        """Add classes that lie in no group, with the next labels."""
        names = class_names([*self._classes, *classes])
        added = [Concept(names[label], labels=(label,)) for label in range(len(self._classes), len(names))]
        return self._derived(names, [*self._graph.nodes.values(), *added])

    def matched_with(self, classes: Iterable[str]) -> Self:
        """Build anew for a data set's classes, as if they had been passed to `from_file`."""
        links: list[Link] = []
        for name, node in self._graph.nodes.items():
            links.append((None, name))
            links += [(parent, name) for parent in node.parents]
            links += [(name, self._classes[label]) for label in node.labels if self._classes[label] != name]
        return self._arranged(*linked_concepts(links, classes, allow_strays=True))

    def to_json(self) -> dict[str, Any]:
        """Give plain lists and dictionaries for `from_json`. A concept lists only the labels that no child has."""
        rows = [
            [name, list(parents), list(labels), list(aliases), familiarity]
            for name, parents, labels, aliases, familiarity in self._graph.nodes.values()
        ]
        return {"classes": list(self._classes), "concepts": rows}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild what `to_json` gave."""
        try:
            concepts = [
                Concept(name, tuple(parents), tuple(labels), tuple(aliases), familiarity)
                for name, parents, labels, aliases, familiarity in data["concepts"]
            ]
            labels = {label for concept in concepts for label in concept.labels}
            if not labels <= set(range(len(data["classes"]))):
                raise ValueError("a label has no class")
            return cls(data["classes"], concepts)
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"The stored hierarchy is damaged ({describe(error)}).") from error

    def __contains__(self, concept: object) -> bool:
        """Tell whether `resolve` would accept a name."""
        if not isinstance(concept, str):
            return False
        return concept in self._graph.nodes or len(self._spellings.get(fold(concept), ())) == 1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConceptHierarchy):
            return NotImplemented
        mine = self._classes, self._concepts, self._graph.nodes
        return mine == (other._classes, other._concepts, other._graph.nodes)

    def __hash__(self) -> int:
        return hash((self._classes, self._concepts))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_json, (self.to_json(),), {"_label_order": self._label_order}

    def __repr__(self) -> str:
        return f"ConceptHierarchy({len(self._classes)} classes, {len(self._concepts)} concepts)"
