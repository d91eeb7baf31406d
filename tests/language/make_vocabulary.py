"""Write the default vocabulary again: ``python -m tests.language.make_vocabulary``.

It needs NLTK's WordNet 3.0, and the default language model's tokenizer. A word is taken if a common sense of it lies
under one of the roots below, and it is an everyday word. A dictionary is full of botany, so the tokenizer judges that
too: it keeps a word in one piece only if the word is frequent on the web.
"""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from hint_lightning.language.model import DEFAULT_MODEL

_HEADER = """\
# Everyday words from WordNet 3.0, Copyright 2006 by Princeton University. See concepts/data/WORDNET_LICENSE.
# Made by tests.language.make_vocabulary.
"""
NOUNS = {
    "parts": "external_body_part.n.01 body_covering.n.01 sense_organ.n.01 tooth.n.01 mouth.n.02 beak.n.02 tail.n.01 "
    "wing.n.01 fin.n.06 horn.n.02 plant_organ.n.01",
    "materials": "fabric.n.01 building_material.n.01 wood.n.01 paper.n.01 animal_skin.n.01 earth.n.02 rock.n.02 "
    "plastic.n.01 glass.n.01 alloy.n.01 ice.n.01 water.n.01 rubber.n.01 fiber.n.01",
    "scenes": "geological_formation.n.01 body_of_water.n.01 room.n.01 building.n.01 tract.n.01 vegetation.n.01 "
    "atmospheric_phenomenon.n.01 facility.n.01 way.n.06 mercantile_establishment.n.01 sky.n.01 night.n.01 "
    "sunset.n.01 city.n.01 land.n.04 athletic_game.n.01",
    "objects": "animal.n.01 artifact.n.01 food.n.01 food.n.02 plant.n.02 fungus.n.01 celestial_body.n.01 text.n.01",
}
ADJECTIVES = {
    "colours": "chromatic.a.03 achromatic.a.01 black.a.01 white.a.01 colored.a.01",
    "textures": "patterned.a.01 rough.a.01 smooth.a.01 hairy.a.01 bright.a.01 dark.a.01 wet.a.01 woven.a.01 "
    "porous.a.02 reticulate.a.01 round.a.01 angular.a.01 coiled.a.01 curly.a.01 pointed.a.01 metallic.a.01",
}
PEOPLE = ["person", "man", "woman", "child", "baby", "crowd"]  # no finer: a name must not guess at who someone is
NOT_PICTURED = (
    "drug.n.01 reproductive_organ.n.01 buttocks.n.01 breast.n.01 breast.n.02 body_hair.n.01 microorganism.n.01 "
    "creation.n.02 contraceptive.n.01 hominid.n.01 playing_card.n.01"
)


def choose_words(wordnet, tokenize):
    """Give the words of each kind, sorted. A word belongs to the first kind that takes it."""
    uses, tagged = _uses_in_glosses(wordnet), _tagged_counts(wordnet)
    left_out, kinds, taken = _below(wordnet, NOT_PICTURED), {"people": PEOPLE}, set(PEOPLE)
    groups = {kind: _like(wordnet, roots) for kind, roots in ADJECTIVES.items()}
    groups |= {kind: _below(wordnet, roots) - left_out for kind, roots in NOUNS.items()}
    for kind, synsets in groups.items():
        words = set()
        for synset in synsets:
            if synset.usage_domains() and tagged[synset.lemmas()[0].key()] < 10:  # slang, slurs and trade names
                continue
            for lemma in synset.lemmas()[: 1 if kind in NOUNS else 3]:
                word = lemma.name().replace("_", " ")
                pieces, count = max(len(tokenize(part)) for part in word.split()), 2 * tagged[lemma.key()] + uses[word]
                is_everyday = count >= 3 if " " in word else count >= 1
                is_everyday &= pieces == 1 or (kind == "objects" and " " not in word and count >= 4)
                is_everyday |= tagged[lemma.key()] >= 2 or (kind == "textures" and count >= 6)
                if is_everyday and _is_plain(wordnet, word) and _is_common_sense(wordnet, lemma, tagged):
                    words.add(word)
        kinds[kind], taken = sorted(words - taken), taken | words
    return kinds


def write_vocabulary(path):
    """Write the words, one on each line, under a comment for each kind."""
    from nltk.corpus import wordnet
    from transformers import AutoTokenizer

    kinds = choose_words(wordnet, AutoTokenizer.from_pretrained(DEFAULT_MODEL).tokenize)
    parts = (f"\n# {kind}\n" + "".join(f"{word}\n" for word in words) for kind, words in kinds.items())
    path.write_text(_HEADER + "".join(parts), encoding="utf-8")


def _below(wordnet, roots):
    tops = [wordnet.synset(name) for name in roots.split()]
    return {*tops, *(synset for top in tops for synset in top.closure(lambda synset: synset.hyponyms()))}


def _like(wordnet, heads):
    tops = [wordnet.synset(name) for name in heads.split()]
    return {*tops, *(synset for top in tops for synset in top.similar_tos())}


def _is_plain(wordnet, word):
    """It is no abbreviation or proper name, and none of its senses is obscene."""
    domains = {domain.name() for sense in wordnet.synsets(word) for domain in sense.usage_domains()}
    return re.fullmatch("[a-z][a-z -]{2,}", word) and "obscenity.n.02" not in domains


def _is_common_sense(wordnet, lemma, tagged):
    """It is often used, or else the word's first sense with no far commoner one. A "tiger" that is a person is none."""
    own, person = lemma.synset(), wordnet.synset("person.n.01")
    senses = (other.synset() for other in wordnet.lemmas(lemma.name(), "n" if own.pos() == "n" else "a"))
    things = [sense for sense in senses if not any(person in path for path in sense.hypernym_paths())]
    first = next((sense for sense in things if own.pos() != "n" or sense.lemma_names()[0] == lemma.name()), None)
    most = max(tagged[other.key()] for other in wordnet.lemmas(lemma.name()))
    return tagged[lemma.key()] >= 10 or (first == own and most <= 4 * tagged[lemma.key()] + 4)


def _uses_in_glosses(wordnet):
    """Count the words, and the pairs of words, in all definitions and examples. A plural counts as its singular."""
    uses = Counter()
    for part in ("noun", "verb", "adj", "adv"):
        for line in wordnet.raw(f"data.{part}").splitlines():
            words = re.findall("[a-z-]+", line.partition("|")[2])
            found = {*words, *map(" ".join, pairwise(words))}
            uses.update(found | {word.removesuffix("s") for word in found})
    return uses


def _tagged_counts(wordnet):
    return Counter({key: int(count) for key, _, count in map(str.split, wordnet.raw("cntlist.rev").splitlines())})


if __name__ == "__main__":
    write_vocabulary(Path(__file__).parents[2] / "hint_lightning" / "language" / "data" / "vocabulary.txt")
