"""The ready-made hierarchies, and the forms of the ``hierarchy`` option."""

import copy
import pickle
from importlib.resources import files

import pytest
from timm.data import ImageNetInfo
from torchvision.datasets import FashionMNIST, Imagenette
from torchvision.models import ResNet50_Weights
from torchvision.models.segmentation import FCN_ResNet50_Weights

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.concepts.option import with_attributes
from hint_lightning.core.errors import ConfigurationError

pytestmark = pytest.mark.filterwarnings("error::hint_lightning.core.errors.HintWarning")


def test_label_orders_are_torchvisions():
    voc = FCN_ResNet50_Weights.DEFAULT.meta["categories"]
    assert ConceptHierarchy.voc().classes == tuple(voc[1:])
    assert ConceptHierarchy.voc(background=True).classes == as_hierarchy("voc", voc).classes == tuple(voc)
    assert ConceptHierarchy.fashion_mnist().classes == tuple(FashionMNIST.classes)
    assert ConceptHierarchy.fashion_mnist().classes_of("footwear") == [5, 7, 9]
    assert ConceptHierarchy.cifar10().classes_of("vehicle") == [0, 1, 8, 9]


def test_cifar100_has_twenty_superclasses_of_five():
    cifar = ConceptHierarchy.cifar100()
    superclasses = {parent for name in cifar.classes for parent in cifar.parents(name)}
    assert cifar.membership(superclasses).sum(0).tolist() == [5] * 20
    assert cifar.classes_of("aquatic_mammals") == [4, 30, 55, 72, 95]
    assert cifar.classes_of("trees") == [47, 52, 56, 59, 96]
    assert cifar.classes_of("vehicles_2") == [41, 69, 81, 85, 89]
    assert superclasses <= set(cifar.select(None))


@pytest.mark.parametrize("subset", ["imagenet_a", "imagenet_r", "mini_imagenet"])
def test_subsets_agree_with_timms_indices(imagenet, subset):
    labels = (files("timm.data") / "_info" / f"{subset}_indices.txt").read_text().split()
    assert as_hierarchy(subset, None).classes == tuple(imagenet.classes[int(label)] for label in labels)


def test_fastai_subsets():
    assert as_hierarchy("imagenette", None) == ConceptHierarchy.from_wordnet(Imagenette._WNID_TO_CLASS.keys())
    assert len(ConceptHierarchy.imagenet("Imagewoof").classes_of("canine")) == 10
    with pytest.raises(ConfigurationError, match="subset must be one of 'imagenette'"):
        ConceptHierarchy.imagenet("imagenet-b")


def test_none_means_wordnet_for_ids_and_flat_otherwise():
    assert as_hierarchy(None, ["n02099601", "n07753592"]).classes_of("dog") == [0]
    assert as_hierarchy(None, ["dog", "cat"]) == ConceptHierarchy.flat(["dog", "cat"])
    assert as_hierarchy(None, ["crane", "cat", "crane"]).classes == ("crane (0)", "cat", "crane (2)")


def test_mappings_and_paths_take_the_data_sets_order(tmp_path):
    (tmp_path / "pets.yaml").write_text("dog: [husky, pug]")
    for spec in ({"dog": ["husky", "pug"]}, tmp_path / "pets.yaml", str(tmp_path / "pets.yaml")):
        assert as_hierarchy(spec, ["pug", "car", "husky"]).classes_of("dog") == [0, 2]
        with pytest.raises(ConfigurationError, match="nothing says which labels 'husky', 'pug' have"):
            as_hierarchy(spec, None)
    assert as_hierarchy({"even": [2, 0], "odd": [1]}, None).classes_of("even") == [0, 2]


def test_a_ready_made_name_follows_the_data_set():
    ids = ["n07753592", "n02099601"]
    assert as_hierarchy("ImageNet-1k", ids) == ConceptHierarchy.from_wordnet(ids)
    assert as_hierarchy("Fashion-MNIST", sorted(FashionMNIST.classes)).classes_of("footwear") == [0, 5, 7]
    assert as_hierarchy("CIFAR-10", ["truck", "cat", "ship"]).classes_of("vehicle") == [0, 2]
    assert as_hierarchy("cifar10", list("0123456789")) == ConceptHierarchy.cifar10()


def test_a_hierarchy_built_without_classes_has_no_labels_yet():
    built = ConceptHierarchy.from_dict({"dog": ["husky", "pug"], "bird": ["owl"]})
    for hierarchy in (built, copy.deepcopy(built), pickle.loads(pickle.dumps(built)), built.restricted_to(["dog"])):
        assert as_hierarchy(hierarchy, ["owl", "pug", "car", "husky"]).classes_of("dog") == [1, 3]
        with pytest.raises(ConfigurationError, match="does not name its classes"):
            as_hierarchy(hierarchy, None)
    assert as_hierarchy(built.with_classes(["owl", "pug", "husky"]), None).classes_of("dog") == [1, 2]
    assert as_hierarchy(ConceptHierarchy.from_json(built.to_json()), None) == built


@pytest.mark.parametrize("build", [dict, ConceptHierarchy.from_dict])
def test_classes_beside_attributes_are_not_labelled_by_order(build):
    assert with_attributes(build({"surface": ["wet", "dry"]}), None, ["dry", "wet"]).classes == ("dry", "wet")
    dogs = build({"dog": ["husky", "pug"]})
    assert with_attributes(dogs, ["pug", "husky"], ["wet"]).classes == ("pug", "husky", "wet")
    with pytest.raises(ConfigurationError, match="does not name its classes"):
        with_attributes(dogs, None, ["wet"])


@pytest.mark.parametrize("classes", [None, list("abcd"), [f"class {label}" for label in range(4)]])
def test_class_2_is_label_2(classes):
    hierarchy = as_hierarchy({"late": ["class 3", "Class_2"], "early": ["class 0"]}, classes)
    assert [hierarchy.classes_of(name) for name in ("late", "early", "class 2", "class 1")] == [[2, 3], [0], [2], [1]]


def test_a_data_set_that_counts_from_1_keeps_its_own_names():
    folders = ["class_1", "class_2", "class_3"]
    assert as_hierarchy({"some": ["class 1", "class 2"]}, folders).classes_of("some") == [0, 1]
    with pytest.raises(ConfigurationError, match="Unknown class 'class 0'"):
        as_hierarchy({"some": ["class 0", "class 1"]}, folders)


def test_a_hierarchy_that_the_data_set_contradicts_is_refused():
    own = ConceptHierarchy.flat(["cat", "dog"])
    for names in (None, ["cat", "dog"], ["neg", "pos"], ConceptHierarchy.cifar10().classes):
        assert as_hierarchy(own, names) is own
    for names in (["dog", "cat"], ["background", "cat", "dog"]):
        with pytest.raises(ConfigurationError, match=r"order their classes differently.*with classes="):
            as_hierarchy(own, names)
        assert as_hierarchy(ConceptHierarchy.flat(names), names).classes_of("cat") == [1]
    with pytest.raises(ConfigurationError, match="order their classes differently"):
        as_hierarchy(ConceptHierarchy.from_wordnet(["n02099601"]), ["n07753592"])


STL = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]


@pytest.mark.parametrize(
    ("name", "classes", "lacks"),
    [
        ("cifar10", STL, "'monkey'"),
        ("cifar10", [name.replace("frog", "fish") for name in ConceptHierarchy.cifar10().classes], "'fish'"),
        ("cifar10", FashionMNIST.classes, "'T-shirt/top', .*'Ankle boot'"),
        ("cifar10", [str(number) for number in range(1, 11)], "'1', .*'10'"),
        ("imagenette", ["n02086240", *list(Imagenette._WNID_TO_CLASS)[1:]], "'n02086240'"),
    ],
)
def test_a_ready_made_hierarchy_must_fit_the_names(name, classes, lacks):
    for spec in (name, as_hierarchy(name)):
        with pytest.raises(ConfigurationError, match=f"does not fit the data set.* It lacks {lacks}\\. Write"):
            as_hierarchy(spec, classes)
    assert as_hierarchy({"mine": classes[:2]}, classes).classes_of("mine") == [0, 1]


def test_numbered_folders_are_the_standard_labels_however_they_are_sorted(imagenet):
    folders = sorted(map(str, range(1000)))
    with pytest.raises(ConfigurationError, match=r"data set has '2: 10'.*by its name"):
        as_hierarchy(imagenet, folders)
    dogs = as_hierarchy("imagenet", folders).classes_of("dog")
    assert sorted(int(folders[label]) for label in dogs) == list(range(151, 269))


def test_the_usual_wordings_fit(imagenet):
    info = ImageNetInfo()
    with_ids = [f"{wnid} {words}" for wnid, words in zip(info.label_names(), info.label_descriptions(), strict=True)]
    for names in (info.label_descriptions(), with_ids, ResNet50_Weights.DEFAULT.meta["categories"]):
        assert as_hierarchy(imagenet, names) is imagenet
    tutorial = ["plane", "car", "birds", "Cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    assert as_hierarchy("cifar10", tutorial[::-1]).classes_of("vehicle") == [0, 1, 8, 9]
    assert as_hierarchy("voc", ["tv/monitor", "potted plant", "cat"]).classes_of("indoor") == [0, 1]
    with pytest.raises(ConfigurationError, match=r"'crane' may be 'crane \(wading bird\)' or 'crane \(lifting"):
        as_hierarchy("imagenet", ["crane", "pug"])


@pytest.mark.parametrize(
    ("spec", "classes", "message"),
    [
        (None, None, "The class names are unknown"),
        ("cifar11", None, "Unknown hierarchy 'cifar11'. Nearest names: 'cifar10'"),
        ("cifar10", ["cat", "pug"], "has 10 classes.* and the data set 2. It lacks 'pug'"),
        ("missing.yaml", None, "Cannot read the hierarchy"),
        (["dog"], None, "hierarchy must be a ConceptHierarchy"),
    ],
)
def test_bad_options(spec, classes, message):
    with pytest.raises(ConfigurationError, match=message):
        as_hierarchy(spec, classes)
