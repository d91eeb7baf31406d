"""Write the shipped ImageNet tables again: ``python -m tests.concepts.make_table``.

It needs NLTK's WordNet 3.0, and timm for the lists of class ids.
"""

import json
from importlib.resources import files
from itertools import takewhile
from pathlib import Path

from hint_lightning.concepts.wordnet import read_synset, with_ancestors

_HEADER = """\
# The ImageNet-1k classes and their ancestors in WordNet 3.0, Copyright 2006 by Princeton University.
# See WORDNET_LICENSE. Made by tests.concepts.make_table.
# Columns: id, synset, first lemma, that lemma's count, parents.
"""
_SUBSETS = ("imagenet_a", "imagenet_r", "mini_imagenet")


def write_tables(folder: Path) -> None:
    """Write the table of synsets, WordNet's notice, and the ids of the subsets that timm lists."""
    from nltk.corpus import wordnet
    from timm.data import ImageNetInfo

    ids = ImageNetInfo("imagenet-1k").label_names()
    synsets = sorted(with_ancestors(ids, read_synset).values())
    rows = (f"{wnid}\t{key}\t{word}\t{uses}\t{' '.join(parents)}\n" for wnid, key, word, uses, parents in synsets)
    (folder / "imagenet.tsv").write_text(_HEADER + "".join(rows), encoding="utf-8")

    numbered = takewhile(lambda line: line.startswith(" "), wordnet.raw("data.noun").splitlines())
    notice = "".join(line.strip().partition(" ")[2] + "\n" for line in numbered)
    (folder / "WORDNET_LICENSE").write_text(notice, encoding="utf-8")

    lists = files("timm.data") / "_info"
    subsets = {name: sorted((lists / f"{name}_synsets.txt").read_text().split()) for name in _SUBSETS}
    (folder / "imagenet_subsets.json").write_text(json.dumps(subsets) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_tables(Path(__file__).parents[2] / "hint_lightning" / "concepts" / "data")
