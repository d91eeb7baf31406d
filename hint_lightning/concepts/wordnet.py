"""Hierarchies from WordNet 3.0: ImageNet-1k from a shipped table, everything else through NLTK."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from hint_lightning.concepts.graph import Concept, Graph
from hint_lightning.concepts.names import (
    ambiguous_name,
    class_names,
    clean,
    fold,
    in_label_order,
    raise_together,
    repeated,
)
from hint_lightning.core.errors import ConfigurationError, UnknownNameError

INSTALL = "python -m nltk.downloader wordnet"
_ID = re.compile(r"n\d{8}")
_SYNSET_NAME = re.compile(r".+\.n\.\d+")
_NAMED_AFTER = (
    "a breed or other kind that is named after it, and that WordNet lacks: write your own hierarchy for "
    "ConceptHierarchy.from_dict"
)
# Frequent in text, but nobody would say so of a picture: WordNet files a banana under "solid".
_VAGUE = {
    "abstraction",
    "entity",
    "group",
    "matter",
    "object",
    "part",
    "relation",
    "solid",
    "substance",
    "system",
    "thing",
}


class _NoCorpusError(ConfigurationError):
    """No name can be looked up."""


class Synset(NamedTuple):
    """One sense of a noun, such as ``n02084071``, ``dog.n.01``, "dog"; ``uses`` is WordNet's count of that word."""

    id: str
    key: str
    word: str
    uses: int
    parents: tuple[str, ...]


@cache
def _table() -> dict[str, Synset]:
    """The shipped synsets by id: ImageNet-1k's classes and all that lies above them."""
    lines = files(__package__).joinpath("data/imagenet.tsv").read_text(encoding="utf-8").splitlines()
    rows = csv.reader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return {wnid: Synset(wnid, key, word, int(count), tuple(above.split())) for wnid, key, word, count, above in rows}


@cache
def imagenet_ids() -> tuple[str, ...]:
    """List the WordNet ids of ImageNet-1k's classes in label order: they are the table's leaves, sorted."""
    inner = {parent for synset in _table().values() for parent in synset.parents}
    return tuple(sorted(_table().keys() - inner))


def is_wordnet_id(name: str) -> bool:
    """Tell whether a name has the form ``n02084071``."""
    return _ID.fullmatch(name) is not None


def in_words(classes: list[str] | None) -> list[str] | None:
    """Put words in place of class names that are all WordNet ids."""
    if classes and all(map(is_wordnet_id, classes)):
        with suppress(ConfigurationError):  # ids outside ImageNet need the corpus
            return wordnet_concepts(classes)[0]
    return classes


def wordnet_concepts(classes: Iterable[object]) -> tuple[list[str], list[Concept]]:
    """Look up the classes and all their ancestors.

    Returns:
        The classes' names in words, in label order, and the concepts in no particular order.
    """
    listed = in_label_order(classes)
    given = class_names(_class_text(entry, label, len(listed)) for label, entry in enumerate(listed))
    ids = _find_all(given)
    synsets = with_ancestors(ids, lambda wnid: _table().get(wnid) or read_synset(wnid))
    # Named as in the whole of ImageNet, "plant" cannot come to mean a factory in a subset without flowers.
    if synsets.keys() <= _table().keys():
        names = _imagenet_names()
    else:
        names = _unique_names(synsets, ids)
    taken = set(names.values())
    labels = {wnid: label for label, wnid in enumerate(ids)}
    concepts = []
    for wnid, synset in synsets.items():
        aliases = [wnid, synset.key]
        if synset.word not in taken:
            aliases.append(synset.word)
        own_labels: tuple[int, ...] = ()
        if wnid in labels:
            own_labels = (labels[wnid],)
            as_given = given[labels[wnid]]
            if as_given not in (names[wnid], *aliases):
                aliases.append(as_given)
        concept = Concept(
            name=names[wnid],
            parents=tuple(names[parent] for parent in synset.parents),
            labels=own_labels,
            aliases=tuple(aliases),
            familiarity=-1 if synset.word in _VAGUE else synset.uses,
        )
        concepts.append(concept)
    return [names[wnid] for wnid in ids], concepts


def with_ancestors(ids: Iterable[str], read: Callable[[str], Synset]) -> dict[str, Synset]:
    """Read some synsets and everything above them."""
    synsets: dict[str, Synset] = {}
    waiting = list(ids)
    while waiting:
        if (wnid := waiting.pop()) not in synsets:
            synsets[wnid] = read(wnid)
            waiting += synsets[wnid].parents
    return synsets


def _class_text(entry: object, label: int, class_count: int) -> str:
    """Turn the tuples of synonyms in torchvision's ImageNet and Imagenette into ids; leave other entries as text."""
    name = clean(entry)
    if not isinstance(entry, tuple):
        return name
    matches = [wnid for wnid in imagenet_ids() if _table()[wnid].word == name]
    if class_count == len(imagenet_ids()) and imagenet_ids()[label] in matches:
        return imagenet_ids()[label]
    return matches[0] if len(matches) == 1 else name


@cache
def _imagenet_names() -> dict[str, str]:
    return _unique_names(_table(), imagenet_ids())


def _unique_names(synsets: Mapping[str, Synset], class_ids: Sequence[str]) -> dict[str, str]:
    """Name each synset by its word. Of several with one word, only the one with the most classes keeps it bare."""
    labels = {wnid: (label,) for label, wnid in enumerate(class_ids)}
    members = Graph([Concept(wnid, synset.parents, labels.get(wnid, ())) for wnid, synset in synsets.items()]).members
    senses = defaultdict(list)
    for wnid in sorted(synsets, key=lambda wnid: len(members[wnid]), reverse=True):
        senses[fold(synsets[wnid].word)].append(synsets[wnid])
    names = {}
    for first, *others in senses.values():
        if not others or len(members[first.id]) > len(members[others[0].id]):
            names[first.id] = first.word
        else:
            others.append(first)
        kinds = [synsets[synset.parents[0]].word if synset.parents else synset.key for synset in others]
        for synset, kind in zip(others, kinds, strict=True):
            qualifier = kind if kinds.count(kind) == 1 else synset.key
            names[synset.id] = f"{synset.word} ({qualifier})"
    return names


@cache
def _ids_by_key() -> dict[str, str]:
    return {synset.key: wnid for wnid, synset in _table().items()}


def _find_all(names: Sequence[str]) -> list[str]:
    """Find the classes' ids, or refuse with every name that has none of its own."""
    ids = {}
    errors = []
    for name in names:
        try:
            ids[name] = _find(name)
        except _NoCorpusError:
            raise
        except ConfigurationError as error:
            errors.append(error)
    for twin in repeated(ids.values()):
        spellings = " and ".join(repr(name) for name, wnid in ids.items() if wnid == twin)
        errors.append(ConfigurationError(f"Duplicate class {twin!r}: {spellings} are the same in WordNet."))
    raise_together(errors)
    return list(ids.values())


def _find(name: str) -> str:
    """Find the id of a class that is given by id, synset name or word."""
    text = name.lower().replace(" ", "_")
    if is_wordnet_id(text):
        if text not in _table() and int(text[1:]) not in _noun_offsets(_corpus(name)):
            raise _not_in_wordnet(name)
        return text
    if text in _ids_by_key():
        return _ids_by_key()[text]
    senses = _senses(text, _corpus(name))
    if not senses:
        raise _not_in_wordnet(name)
    readings = [f"{sense.name()} ({_id(sense)}): {sense.definition()}" for sense in senses]
    if not _SYNSET_NAME.fullmatch(text) and any(sense.instance_hypernyms() for sense in senses):
        readings.append(_NAMED_AFTER)  # breeds and varieties are called after places and people
    if len(readings) > 1:
        raise ambiguous_name(name, readings)
    return _id(senses[0])


def _senses(text: str, corpus: Any) -> list[Any]:
    """NLTK's synsets for a noun, or the one that a name such as ``dog.n.01`` picks."""
    if _SYNSET_NAME.fullmatch(text):
        word, _, number = text.rsplit(".", 2)
        return _senses(word, corpus)[int(number) - 1 : int(number)]
    exact = list(dict.fromkeys(lemma.synset() for lemma in corpus.lemmas(text, "n")))
    return exact or list(dict.fromkeys(corpus.synsets(text, "n")))  # the second also takes plurals


def read_synset(wnid: str) -> Synset:
    """Read one synset through NLTK."""
    corpus = _corpus(wnid)
    synset = corpus.synset_from_pos_and_offset("n", int(wnid[1:]))
    lemma = synset.lemmas()[0]
    parents = tuple(sorted(map(_id, synset.hypernyms() + synset.instance_hypernyms())))
    return Synset(
        id=wnid,
        key=synset.name(),
        word=lemma.name().replace("_", " "),
        uses=_counts(corpus).get(lemma.key(), 0),
        parents=parents,
    )


def _id(synset: Any) -> str:
    return f"n{synset.offset():08d}"


def _not_in_wordnet(name: str) -> UnknownNameError:
    return UnknownNameError(
        f"WordNet 3.0 has no noun {name!r}. Give an id such as 'n02084071' or a synset such as 'dog.n.01', "
        "or write your own hierarchy for ConceptHierarchy.from_dict."
    )


def _corpus(wanted: str) -> Any:
    """Open NLTK's WordNet, which takes seconds the first time."""
    from nltk.corpus import wordnet

    try:
        version = _version(wordnet)
    except LookupError:
        raise _NoCorpusError(f"WordNet is not installed, and {wanted!r} needs it. Run: {INSTALL}") from None
    if version != "3.0":
        raise _NoCorpusError(
            f"WordNet 3.0 is needed, since ImageNet's ids differ in other versions, but NLTK found {version} "
            f"in {wordnet.root}. Remove that and run: {INSTALL}"
        )
    return wordnet


@cache
def _version(corpus: Any) -> str:
    return corpus.get_version()


@cache
def _noun_offsets(corpus: Any) -> set[int]:
    """List the valid ids; given another, NLTK reads from the middle of a line."""
    return {int(line[:8]) for line in corpus.raw("data.noun").splitlines() if line[:8].isdigit()}


@cache
def _counts(corpus: Any) -> dict[str, int]:
    """Read all lemma counts at once; ``Lemma.count`` searches the file anew for each."""
    return {key: int(count) for key, _, count in map(str.split, corpus.raw("cntlist.rev").splitlines())}
