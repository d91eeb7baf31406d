"""A name reaches a label only through a table that says so."""

import random
import shutil
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.datasets import CIFAR10, ImageFolder

from hint_lightning import ConceptHierarchy, ConfigurationError, HintCallback, explain, image_folder
from hint_lightning.concepts import as_hierarchy
from hint_lightning.concepts.finding import find_class_names
from hint_lightning.synthetic import toy
from tests import tiny

NAMES = ["blue", "green", "red"]


def names_of(dataset, model=None):
    return find_class_names(SimpleNamespace(dataset=dataset), model)


def data(**attributes):
    dataset = TensorDataset(torch.zeros(3))
    vars(dataset).update(attributes)
    return dataset


def turn(label):
    return (label + 1) % 3


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4), name).save(tmp_path / name / "a.png")
    return tmp_path


def check_against_the_pixels(dataset):
    names = names_of(dataset)
    for image, label in dataset:
        assert image.getpixel((0, 0)) == Image.new("RGB", (1, 1), names[label]).getpixel((0, 0))


@pytest.mark.parametrize("transform", [None, turn, {0: 5, 1: 0, 2: 2}.get, lambda label: torch.tensor(2 - label)])
def test_folders_follow_a_target_transform(folder, transform):
    dataset = ImageFolder(folder, target_transform=transform)
    check_against_the_pixels(dataset)
    check_against_the_pixels(Subset(ConcatDataset([dataset, dataset]), [0, 4]))


@pytest.mark.parametrize("has_new_table", [False, True])
def test_names_that_were_renumbered_too_are_not_moved_twice(folder, has_new_table):
    dataset = ImageFolder(folder, target_transform=turn)
    dataset.classes = ["red", "blue", "green"]
    if has_new_table:
        dataset.class_to_idx = {"red": 0, "blue": 1, "green": 2}
    check_against_the_pixels(dataset)


def test_the_folders_show_which_of_two_tables_holds(folder):
    class Reversed(ImageFolder):
        def find_classes(self, directory):
            return NAMES, {"blue": 2, "green": 1, "red": 0}

    check_against_the_pixels(Reversed(folder))
    relabelled = ImageFolder(folder)
    relabelled.samples = [(path, 2 - label) for path, label in relabelled.samples]
    relabelled.classes = NAMES[::-1]
    check_against_the_pixels(relabelled)


def test_image_folder_takes_a_table_by_its_labels(folder):
    assert image_folder(folder, 4, classes={"blue": 2, "green": 0, "red": 1}).classes == ["green", "red", "blue"]
    with pytest.raises(ConfigurationError, match="in label order"):
        image_folder(folder, 4, classes=set(NAMES))


def cifar(**attributes):
    dataset = CIFAR10.__new__(CIFAR10)
    vars(dataset).update(classes=NAMES, targets=[0, 1, 2], **attributes)
    return dataset


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (data(), None),
        (data(classes=3), None),
        (data(classes={"blue": 2, "green": 1, "red": 0}), NAMES[::-1]),
        (data(class_to_idx={"red": 2, "blue": 1}), ["class 0", "blue", "red"]),
        (data(id2label={"1": "green", "0": "blue"}), NAMES[:2]),
        (data(classes={"blue", "red"}, class_to_idx={"red": 0, "blue": 1}), ["red", "blue"]),
        (data(classes=["sky", "lawn"], class_to_idx={"blue": 0, "green": 1}), ["sky", "lawn"]),
        (data(classes=NAMES[1:], class_to_idx={"blue": 0, "green": 1, "red": 2}, targets=[0, 1]), NAMES[1:]),
        (data(classes=NAMES, target_transform=lambda label: torch.eye(3)[label]), NAMES),
        (data(classes=NAMES, target_transform=lambda mask: mask.convert("L")), NAMES),
        (data(classes=NAMES, target_transform=lambda label: label - 1, targets=[1, 2, 3]), NAMES),
        (data(classes=NAMES, target_transform=lambda label: label - 1, targets=[0, 1, 2]), NAMES[1:]),
        (data(classes=NAMES, target_transform=lambda label: label // 2, targets=[0, 1, 2]), ["blue or green", "red"]),
        (data(classes=["cool", "warm"], target_transform=lambda label: label // 2, targets=[0, 2]), ["cool", "warm"]),
        (data(classes=NAMES, target_transform=[2, 0].__getitem__, targets=[0, 1]), NAMES),
        (data(classes=NAMES, target_transform=lambda label: torch.arange(2) < label), None),
        (data(dataset=data(classes=NAMES), target_transform=turn), ["red", "blue", "green"]),
        (data(classes=NAMES, dataset=cifar(target_transform=turn)), ["red", "blue", "green"]),
        (data(classes=["cool", "warm"], dataset=data(classes=NAMES)), ["cool", "warm"]),
    ],
    ids=lambda value: "",
)
def test_tables(dataset, expected):
    assert names_of(dataset) == expected


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (data(classes=NAMES, target_transform=turn), "then target_transform they are '0: red'.*alone '0: blue'"),
        (data(classes=NAMES, class_to_idx={"blue": 2, "green": 1, "red": 0}), "class_to_idx they are '0: red'"),
        (data(classes=set(NAMES)), "does not say which label"),
        (data(classes={"red": "#f00", "blue": "#00f"}), "does not say which label"),
        (ConcatDataset([data(classes=NAMES), data(classes=NAMES[1:])]), "0 is 'blue' in one and 'green' in another"),
    ],
    ids=lambda value: "",
)
def test_what_has_two_readings_is_refused_until_the_user_says_which(dataset, message):
    with pytest.raises(ConfigurationError, match=f"{message}.*Set hint_classes"):
        names_of(dataset)
    dataset.hint_classes = NAMES[::-1]
    assert names_of(dataset) == NAMES[::-1]


def test_joined_folders_can_be_given_one_order(folder):
    whole = image_folder(folder, 4)
    shutil.rmtree(folder / "blue")
    with pytest.raises(ConfigurationError, match="joined data sets"):
        names_of(whole + image_folder(folder, 4))
    assert names_of(whole + image_folder(folder, 4, classes=NAMES)) == NAMES


def test_a_random_transform_gives_no_names_and_draws_none_of_the_users_numbers():
    before = random.getstate()
    assert names_of(data(classes=NAMES, target_transform=lambda label: random.randrange(10**6))) is None
    assert random.getstate() == before


def test_some_of_imagenets_folders_with_its_labels(imagenet):
    ids = ["n01443537", "n02099601"]
    dataset = data(classes=ids, targets=[0, 1], target_transform=[1, 207].__getitem__)
    for spec in (None, "imagenet", imagenet):
        assert as_hierarchy(spec, names_of(dataset)) == imagenet


def with_config(model, names):
    model.config = SimpleNamespace(id2label=dict(enumerate(names)))
    return model


def test_a_model_names_only_its_own_outputs():
    model = with_config(nn.Sequential(nn.Linear(2, 3)), NAMES)
    assert names_of(data(), nn.ModuleList([model, nn.CrossEntropyLoss()])) == NAMES
    assert names_of(data(classes=["a", "b", "c"]), model) == ["a", "b", "c"]
    assert names_of(data(), nn.Sequential(model, nn.Linear(3, 3))) is None
    assert names_of(data(), with_config(nn.Sequential(nn.Linear(2, 2)), NAMES)) is None
    assert names_of(data(), with_config(nn.Sequential(nn.Linear(2, 2)), ["LABEL_0", "LABEL_1"])) is None


def test_a_model_that_orders_the_data_sets_classes_otherwise_is_refused(folder):
    model = with_config(nn.Sequential(nn.Linear(2, 3)), ["red", "blue", "green"])
    with pytest.raises(ConfigurationError, match=r"the data set has '0: blue'.*id2label '0: red'"):
        names_of(ImageFolder(folder), model)
    assert names_of(ImageFolder(folder, target_transform=turn), model) == ["red", "blue", "green"]
    assert names_of(ImageFolder(folder), with_config(model, NAMES)) == NAMES


@pytest.mark.slow
def test_hugging_faces_own_models():
    from transformers import ResNetConfig, ResNetForImageClassification, ResNetModel

    small = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
    config = ResNetConfig(id2label={"2": "red", "0": "blue", "1": "green"}, **small)
    assert names_of(None, ResNetForImageClassification(config)) == NAMES
    assert names_of(None, ResNetModel(config)) is None
    assert names_of(None, ResNetForImageClassification(ResNetConfig(num_labels=3, **small))) is None


def nameless():
    return DataLoader(TensorDataset(*toy.loader().dataset.tensors), 32)


def red_neuron(model, loader, hierarchy):
    result = explain(model, loader, layers="colours", hierarchy=hierarchy, progress=False).result
    return result.top_neurons("red", 1)


def test_a_mappings_order_is_no_table_and_each_advice_works():
    cool_first = dict(reversed(toy.HIERARCHY.items()))
    with pytest.raises(ConfigurationError, match=r"does not name its classes.*classes=.*hint_classes"):
        red_neuron(toy.network(), nameless(), cool_first)
    assert red_neuron(toy.network(), nameless(), ConceptHierarchy.from_dict(cool_first, toy.CLASSES)) == [0]
    assert red_neuron(with_config(toy.network(), toy.CLASSES), nameless(), cool_first) == [0]
    loader = nameless()
    loader.dataset.hint_classes = toy.CLASSES
    assert red_neuron(toy.network(), loader, cool_first) == [0]


def test_a_model_does_not_name_labels_that_may_be_of_another_task():
    model = with_config(toy.network(), ["a", "b", "c", "d"])
    result = explain(model, nameless(), layers="colours", regions="image", progress=False).result
    assert result.hierarchy.classes == ("class 0", "class 1", "class 2", "class 3")


@pytest.mark.parametrize("sanity_steps", [0, 2])
def test_the_refusal_comes_before_the_first_training_step(tmp_path, sanity_steps):
    dataset = tiny.patches()
    dataset.class_to_idx = {name: 5 - label for label, name in enumerate(tiny.CLASSES)}
    trainer = tiny.trainer(tmp_path, [HintCallback("net.late")], num_sanity_val_steps=sanity_steps)
    with pytest.raises(ConfigurationError, match="Cannot tell which name each label has"):
        trainer.fit(tiny.Module(), tiny.loader(), tiny.loader(dataset))
    assert trainer.global_step == 0
