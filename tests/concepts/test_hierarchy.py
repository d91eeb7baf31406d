import copy
import json
import pickle

import numpy as np
import pytest
import torch

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError, StoreError, UnknownNameError

CLASSES = ["husky", "pug", "tabby", "robin", "car"]
MAPPING = {"animal": ["dog", "cat", "robin"], "pet": ["pug", "cat"], "dog": ["husky", "pug"], "cat": ["tabby"]}


@pytest.fixture
def pets():
    return ConceptHierarchy.from_dict(MAPPING, classes=CLASSES)


def test_structure(pets):
    assert pets.classes == tuple(CLASSES)
    assert pets.concepts == ("animal", "dog", "husky", "pet", "pug", "cat", "tabby", "robin", "car")
    assert pets.classes_of("animal") == [0, 1, 2, 3]
    assert pets.classes_of("pet") == [1, 2]
    assert pets.parents("pug") == ("dog", "pet")
    assert pets.children("animal") == ("dog", "cat", "robin")
    assert [pets.depth(name) for name in ("car", "pet", "cat", "pug")] == [0, 0, 1, 2]
    assert pets.is_ancestor("pet", "tabby")
    assert not pets.is_ancestor("pet", "pet")
    assert repr(pets) == "ConceptHierarchy(5 classes, 9 concepts)"


def test_it_is_an_immutable_value(pets):
    assert pickle.loads(pickle.dumps(pets)) == copy.deepcopy(pets) == pets
    assert len({pets, ConceptHierarchy.from_dict(dict(reversed(MAPPING.items())), CLASSES)}) == 1
    assert pets != ConceptHierarchy.from_dict(MAPPING, CLASSES[::-1])
    with pytest.raises(AttributeError):
        pets.classes = ()


def test_membership_is_on_the_cpu_whatever_the_default_device(pets):
    with torch.device("meta"):
        matrix = pets.membership(["pet", "DOG"])
    assert matrix.dtype == torch.bool
    assert matrix.T.int().tolist() == [[0, 1, 1, 0, 0], [1, 1, 0, 0, 0]]


def test_a_typo_gets_the_nearest_names(pets):
    assert "Animal " in pets
    assert "anmal" not in pets
    with pytest.raises(UnknownNameError, match=r"Unknown concept 'anmal'\. Nearest names: 'animal'"):
        pets.select(["dog", "anmal"])
    with pytest.raises(UnknownNameError, match=r"(?s)Unknown concept 'anmal'.*Unknown concept 'dgo'"):
        pets.select(["anmal", "cat", "dgo"])


def test_classes_that_differ_only_in_case_stay_apart():
    letters = ConceptHierarchy.from_dict({"upper": ["Ab"], "lower": ["ab"]}, ["ab", "Ab"])
    assert [letters.classes_of(name) for name in ("upper", "lower", "Ab")] == [[1], [0], [1]]
    with pytest.raises(ConfigurationError, match="Ambiguous name 'AB'"):
        letters.resolve("AB")


@pytest.mark.parametrize(
    ("mapping", "classes", "concept", "labels"),
    [
        ({"Even": [0, 2], "odd": [1]}, ["0 - zero", "1 - one", "2 - two"], "even", [0, 2]),
        ({"even": np.array([2, 0]), "odd": range(1, 2)}, None, "even", [0, 2]),
        ({"small": [1, 2]}, ["1", "10", "2"], "small", [0, 2]),
        ({"pug": "dog", "tabby": "cat", "husky": "dog"}, None, "dog", [0, 2]),
        ({"pug": ["dog", "pet"], "tabby": ["pet"]}, CLASSES, "pet", [1, 2]),
        ({"dog": "pug"}, CLASSES, "dog", [1]),
        ({"person": ["person"], "pet": ["pug"]}, ["pug", "person"], "person", [1]),
        ({"dog": ["pug"]}, ["dog", "pug", "car"], "dog", [0, 1]),
        ({"Dog": ["dog", "puppy"]}, ["dog", "puppy"], "dog", [0]),
        ({"dog": ["pug"]}, {"car": 1, "pug": 0}, "dog", [0]),
        ({"dog": ["pug"]}, {1: "pug", 0: "car"}, "dog", [1]),
        ({"dog": ["pug"]}, {"1": "pug", "0": "car"}, "dog", [1]),
        ({"dog": ["1"]}, {"1": 0, "0": 1}, "dog", [0]),
        ({"tern": ["Sand Tern"]}, ["001.Hill_Wren", "002.Sand_Tern"], "tern", [1]),
        ({"tern": [295, 12]}, ["0012", "0013", "0295"], "tern", [0, 2]),
        ({"dog": ["pug", "n02"]}, ["n02", "car, auto", "n02110958-pug"], "dog", [0, 2]),
        ({"name": "pug", "dog": ["husky"]}, CLASSES, "dog", [0]),
    ],
)
def test_ways_to_write_a_mapping(mapping, classes, concept, labels):
    assert ConceptHierarchy.from_dict(mapping, classes).classes_of(concept) == labels


@pytest.mark.parametrize(
    ("mapping", "classes", "message"),
    [
        ({"a": ["b"], "b": ["c", "pug"], "c": ["a"]}, CLASSES, "has a cycle: a > b > c > a"),
        ({"a": ["b"], "b": ["a"]}, None, "has a cycle"),
        ({"a": ["a", "pug"]}, CLASSES, "has a cycle: a > a"),
        ({"dog": ["huski", "pug", "akita"]}, CLASSES, "Unknown class 'huski'. Nearest names: 'husky'.*'akita'"),
        ({"a": [1, 2]}, ["001", "002", "003"], r"(?s)Ambiguous name '1'.*002.*001.*Ambiguous name '2'"),
        ({"a": ["tern"]}, ["1.tern", "2.tern"], r"(?s)Ambiguous name 'tern'.*1.tern.*2.tern"),
        ({"dog": ["pug"]}, ["pug", "car", "pug", "car"], "(?s)Duplicate class 'pug'.*Duplicate class 'car'"),
        ({"dog": [0, 5]}, CLASSES, "Unknown class"),
        ({"dog": ["pug", "pug"]}, CLASSES, "Duplicate name 'pug': it is listed twice under 'dog'"),
        ({"dog": ["pug"]}, ["pug", "car", "pug"], "Duplicate class 'pug': it names the labels 0, 2"),
        ({"dog": ["pug", " "]}, CLASSES, "must be text or a number, and not empty"),
        ({"dog": ["pug"]}, "pug", "classes must list"),
        ({"dog": ["pug"]}, {"pug", "car"}, "classes must list"),
        ({"dog": ["pug"]}, [], "classes must list"),
        ({}, CLASSES, "is empty"),
        (["dog"], CLASSES, "needs a mapping"),
        ({f"c{level}": [f"c{level + 1}"] for level in range(64)}, None, "more than 64 levels"),
    ],
)
def test_bad_mappings_name_the_cause(mapping, classes, message):
    with pytest.raises(ConfigurationError, match=message):
        ConceptHierarchy.from_dict(mapping, classes)


def test_a_mapping_that_contains_itself_is_refused():
    mapping = {}
    mapping["a"] = mapping
    with pytest.raises(ConfigurationError, match="more than 64 levels"):
        ConceptHierarchy.from_dict(mapping)


def test_a_graph_too_dense_to_hold_is_refused():
    mapping = {"hub": list(range(2500))} | {f"above {number}": ["hub"] for number in range(2500)}
    with pytest.raises(ConfigurationError, match="more than 5,000,000 pairs"):
        ConceptHierarchy.from_dict(mapping)


def test_select(pets):
    assert pets.select(["car", "PET", "dog", "pet"]) == ["dog", "pet", "car"]
    assert pets.select("dog") == ["dog"]
    assert pets.select(None) == pets.select("all") == [name for name in pets.concepts if name != "cat"]
    with pytest.raises(ConfigurationError, match="No concept is selected"):
        pets.select([])
    with pytest.raises(ConfigurationError, match="given by its name"):
        pets.select(3)


def test_a_concept_without_negatives_is_taken_only_by_name():
    dogs = ConceptHierarchy.from_dict({"dog": ["husky", "pug"]})
    assert dogs.select(None) == dogs.select("all") == ["husky", "pug"]
    assert dogs.select(["dog"]) == ["dog"]
    assert ConceptHierarchy.flat(["tumour"]).select(None) == ["tumour"]


def test_many_flat_classes_are_spread_evenly_and_too_many_refused():
    flat = ConceptHierarchy.flat(range(6400))
    assert flat.select(None) == [str(label) for label in range(100, 6400, 200)]
    with pytest.raises(ConfigurationError, match="Too many concepts: 6,400 are selected, and the limit is 4,096"):
        flat.select("all")


def test_restriction_keeps_the_order_given_and_the_names_of_equal_concepts(pets):
    kept = pets.restricted_to(["tabby", "animal", "pug", "dog"])
    assert kept.concepts == ("tabby", "animal", "pug", "dog")
    assert [kept.parents(name) for name in kept.concepts] == [("animal",), (), ("dog",), ("animal",)]
    assert kept.resolve("Cat") == "tabby"
    assert "pet" not in kept


def test_following_other_classes(pets):
    few = pets.with_classes(["car", "PUG"])
    assert few == ConceptHierarchy.from_dict({"animal": ["dog"], "dog": ["pug"], "pet": ["pug"]}, ["car", "pug"])
    with pytest.raises(UnknownNameError, match="Unknown class 'dog'"):
        pets.with_classes(["dog"])


@pytest.mark.parametrize("damage", [{"classes": ["husky"]}, {"concepts": [["a", ["b"], [], [], 0]]}, {"concepts": 1}])
def test_damaged_json_is_a_store_error(pets, damage):
    with pytest.raises(StoreError, match="stored hierarchy is damaged"):
        ConceptHierarchy.from_json(json.loads(json.dumps(pets.to_json())) | damage)
