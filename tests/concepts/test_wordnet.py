import json
import shutil
import subprocess
import sys
from importlib.resources import files

import pytest
from timm.data import ImageNetInfo
from torchvision.datasets import Imagenette
from torchvision.models import ResNet50_Weights

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.core.errors import ConfigurationError, HintWarning, UnknownNameError
from tests.concepts.make_table import write_tables

TINY_IMAGENET_20 = """n01855672 n02002724 n02056570 n02058221 n02085620 n02099601 n02106662 n02123045 n02123394
n02129165 n02165456 n02206856 n02279972 n03662601 n03977966 n04146614 n04285008 n07747607 n07749582 n07753592"""


@pytest.mark.parametrize(
    ("name", "wnid", "count"),
    [
        ("whole", "n00003553", 949),
        ("animal", "n00015388", 398),
        ("vertebrate", "n01471682", 337),
        ("mammal", "n01861778", 218),
        ("carnivore", "n02075296", 158),
        ("canine", "n02083346", 130),
        ("dog", "n02084071", 118),
        ("bird", "n01503061", 59),
        ("person", "n00007846", 3),
        ("plant", "n00017222", 2),
        ("vehicle", "n04524313", 67),
    ],
)
def test_known_concepts_of_imagenet(imagenet, name, wnid, count):
    assert imagenet.resolve(wnid) == name
    assert len(imagenet.classes_of(name)) == count


def test_labels_agree_with_timm_and_torchvision(imagenet):
    ids = ImageNetInfo().label_names()
    assert [imagenet.classes_of(wnid) for wnid in ids] == [[label] for label in range(1000)]
    theirs = ResNet50_Weights.DEFAULT.meta["categories"]
    assert all(name.startswith(ours.split(" (")[0]) for ours, name in zip(imagenet.classes, theirs, strict=True))
    assert len(imagenet.concepts) == 1860
    assert imagenet.classes_of("dog.n.01") == list(range(151, 269))
    assert imagenet.resolve("Golden_Retriever") == "golden retriever"
    assert set(imagenet.parents("dog")) == {"canine", "domestic animal"}


def test_torchvisions_tuples_of_synonyms_name_the_classes(imagenet):
    synonyms = [tuple(text.split(", ")) for text in ImageNetInfo().label_descriptions()]
    assert ConceptHierarchy.from_wordnet(synonyms) == imagenet
    assert ConceptHierarchy.from_wordnet(Imagenette._WNID_TO_CLASS.values()) == ConceptHierarchy.imagenet("imagenette")


def test_twins_have_distinct_names(imagenet):
    assert (imagenet.classes[134], imagenet.classes[517]) == ("crane (wading bird)", "crane (lifting device)")
    assert imagenet.classes[638:640] == ("maillot (tights)", "maillot (swimsuit)")
    with pytest.raises(ConfigurationError, match=r"(?s)Ambiguous name 'crane'.*bird\) or n02012849.*n03126707"):
        imagenet.resolve("crane")
    assert ConceptHierarchy.from_wordnet(["n02012849", "n02099601"]).classes_of("crane") == [0]


def test_default_concepts_are_familiar_and_span_the_depths(imagenet):
    chosen = imagenet.select(None)
    assert len(chosen) == 32
    assert {"animal", "mammal", "dog", "terrier", "bird", "vehicle", "artifact", "fruit"} <= set(chosen)
    assert len({imagenet.depth(name) for name in chosen}) >= 10
    assert sum(len(imagenet.classes_of(name)) > 1 for name in imagenet.select("all")) == 395
    tiny = ConceptHierarchy.from_wordnet(TINY_IMAGENET_20.split())
    assert {"animal", "mammal", "dog", "cat", "bird", "insect", "vehicle", "fruit"} <= set(tiny.select(None))


def test_a_restricted_hierarchy_is_small_and_still_takes_ids(imagenet):
    assert len(json.dumps(imagenet.restricted_to(imagenet.select(None)).to_json())) < 25_000
    tiny = ConceptHierarchy.from_wordnet(TINY_IMAGENET_20.split())
    kept = ConceptHierarchy.from_json(tiny.restricted_to(tiny.select(None)).to_json())
    assert {kept.resolve(name) for name in ("n01861778", "carnivore", "n02075296", "placental.n.01")} == {"mammal"}


def test_one_synset_cannot_be_two_classes():
    with pytest.raises(ConfigurationError, match=r"Duplicate class 'n02084071': 'dog\.n\.01' and 'n02084071'"):
        ConceptHierarchy.from_wordnet(["dog.n.01", "n02084071"])


def test_without_the_corpus(nltk_folder):
    assert ConceptHierarchy.from_wordnet(["n02099601", "cat.n.01"]).classes == ("golden retriever", "cat")
    for name in ("giraffe", "n02439033"):
        with pytest.raises(ConfigurationError, match=f"'{name}' needs it. Run: python -m nltk.downloader wordnet"):
            ConceptHierarchy.from_wordnet(["n02099601", name])
    with pytest.warns(HintWarning, match="no groups. WordNet is not installed"):
        assert as_hierarchy(None, ["n02099601", "n02439033"]).concepts == ("n02099601", "n02439033")


@pytest.mark.slow
def test_imagenet_does_not_import_nltk():
    code = "import sys, hint_lightning.concepts as c; c.ConceptHierarchy.imagenet(); print('nltk' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.slow
def test_another_version_of_wordnet_is_refused(wordnet_folder, nltk_folder):
    shutil.copytree(wordnet_folder, nltk_folder, dirs_exist_ok=True)
    adjectives = nltk_folder / "corpora" / "wordnet" / "data.adj"
    adjectives.write_bytes(adjectives.read_bytes().replace(b"WordNet 3.0", b"WordNet 3.1"))
    with pytest.raises(ConfigurationError, match=r"WordNet 3\.0 is needed.*found 3\.1"):
        ConceptHierarchy.from_wordnet(["giraffe"])


@pytest.mark.slow
@pytest.mark.usefixtures("corpus")
class TestWithTheCorpus:
    def test_words_synsets_and_ids_mix(self):
        hierarchy = ConceptHierarchy.from_wordnet(["Giraffes", "aeroplane", "horse.n.01", "n02099601", "pickup_truck"])
        assert hierarchy.classes == ("giraffe", "airplane", "horse", "golden retriever", "pickup")
        assert hierarchy.classes_of("ungulate") == [0, 2]
        assert hierarchy.classes_of("vehicle") == [1, 4]
        assert hierarchy.classes_of("aeroplane") == [1]

    def test_an_ambiguous_word_lists_its_senses(self):
        with pytest.raises(ConfigurationError, match=r"(?s)Ambiguous name 'crane'.*crane\.n\.05 \(n02012849\): large"):
            ConceptHierarchy.from_wordnet(["crane"])

    def test_breeds_do_not_become_places_and_all_bad_names_come_at_once(self):
        both = r"(?s)'Bengal'.*bengal\.n\.01.*a breed.*'Bombay'.*mumbai\.n\.01.*a breed.*no noun 'Birman'.*n99999999"
        with pytest.raises(ConfigurationError, match=both):
            ConceptHierarchy.from_wordnet(["Abyssinian", "Bengal", "Bombay", "Birman", "n99999999"])
        assert ConceptHierarchy.from_wordnet(["Abyssinian", "mumbai.n.01"]).classes_of("city") == [1]

    @pytest.mark.parametrize("name", ["girafffe", "n02084072", "n99999999", "dog.n.99", "dog.n.00", "run.v.01"])
    def test_unknown_nouns(self, name):
        with pytest.raises(UnknownNameError, match=f"has no noun '{name}'"):
            ConceptHierarchy.from_wordnet([name])

    def test_the_shipped_tables_are_what_the_script_writes(self, tmp_path):
        write_tables(tmp_path)
        shipped = files("hint_lightning.concepts") / "data"
        assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
            file.name: file.read_text() for file in shipped.iterdir()
        }

    def test_imagenet_21k(self, corpus):
        ids = ImageNetInfo("imagenet-21k-goog").label_names()
        hierarchy = ConceptHierarchy.from_wordnet(ids)
        dog = corpus.synset("dog.n.01")
        dogs = {f"n{synset.offset():08d}" for synset in [dog, *dog.closure(lambda synset: synset.hyponyms())]}
        assert len(set(hierarchy.classes)) == 21843
        assert "dog" in hierarchy.classes
        assert hierarchy.classes_of("dog") == [label for label, wnid in enumerate(ids) if wnid in dogs]
        assert {"animal", "bird", "plant", "person", "artifact"} <= set(hierarchy.select(None))
        with pytest.raises(ConfigurationError, match="Too many concepts"):
            hierarchy.select("all")
