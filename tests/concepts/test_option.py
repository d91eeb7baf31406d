"""The ready-made hierarchies, and the forms of the ``hierarchy`` option."""

from importlib.resources import files

import pytest
from torchvision.datasets import FashionMNIST, Imagenette
from torchvision.models.segmentation import FCN_ResNet50_Weights

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.core.errors import ConfigurationError, HintWarning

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
        with pytest.warns(HintWarning, match="label 0 is taken to be 'husky'"):
            assert as_hierarchy(spec, None).classes == ("husky", "pug")
    assert as_hierarchy({"even": [2, 0], "odd": [1]}, None).classes_of("even") == [0, 2]


def test_a_ready_made_name_follows_the_data_set():
    ids = ["n07753592", "n02099601"]
    assert as_hierarchy("ImageNet-1k", ids) == ConceptHierarchy.from_wordnet(ids)
    assert as_hierarchy("Fashion-MNIST", sorted(FashionMNIST.classes)).classes_of("footwear") == [0, 5, 7]
    assert as_hierarchy("CIFAR-10", ["truck", "cat", "ship"]).classes_of("vehicle") == [0, 2]
    assert as_hierarchy("cifar10", list("0123456789")) == ConceptHierarchy.cifar10()


def test_a_hierarchy_is_kept_but_a_contradiction_is_pointed_out():
    cifar = ConceptHierarchy.cifar10()
    assert as_hierarchy(cifar, cifar.classes) is as_hierarchy(cifar, ["a", "b"]) is as_hierarchy(cifar, None) is cifar
    shuffled = ["plane", *cifar.classes[:0:-1]]
    for spec in (cifar, "cifar10"):
        with pytest.warns(HintWarning, match="'truck' is label 1 in the data set and 9 in the hierarchy"):
            assert as_hierarchy(spec, shuffled) == cifar


@pytest.mark.parametrize(
    ("spec", "classes", "message"),
    [
        (None, None, "The class names are unknown"),
        ("cifar11", None, "Unknown hierarchy 'cifar11'. Nearest names: 'cifar10'"),
        ("cifar10", ["cat", "pug"], "'cifar10' has 10 classes, and the data set has 2, such as 'pug'"),
        ("missing.yaml", None, "Cannot read the hierarchy"),
        (["dog"], None, "hierarchy must be a ConceptHierarchy"),
    ],
)
def test_bad_options(spec, classes, message):
    with pytest.raises(ConfigurationError, match=message):
        as_hierarchy(spec, classes)
