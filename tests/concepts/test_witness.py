"""Labels that the user's own code renumbers must not be filed under the data set's old names."""

from itertools import cycle

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, default_collate

from hint_lightning import ConfigurationError, HintCallback, explain, find_patterns, find_shortcuts
from hint_lightning.causal import explain_causes
from hint_lightning.hint import trace_circuit
from hint_lightning.synthetic import toy
from tests import tiny

TURNED = [toy.CLASSES[-1], *toy.CLASSES[:-1]]


class Squares(Dataset):
    classes = toy.CLASSES

    def __init__(self, renumber=lambda label: label, rows=slice(None)):
        images, labels = toy.loader().dataset.tensors
        self.images, self.targets, self.renumber = images[rows], labels[rows].tolist(), renumber

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], self.renumber(self.targets[index])


class Turning(Dataset):
    def __init__(self, dataset, **attributes):
        vars(self).update(attributes, dataset=dataset)

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        image, label = self.dataset[index]
        return image, turn(label)


def turn(label):
    return (label + 1) % 4


def turning_collate(items):
    images, labels = default_collate(items)
    return images, turn(labels)


def explained(loader, **options):
    return explain(toy.network(), loader, layers="colours", regions="image", progress=False, **options).result


UNEVEN = (torch.arange(128) % 4 <= torch.arange(128) // 32).nonzero()[:, 0]  # 32, 24, 16 and 8 images
WAYS = {
    "__getitem__": lambda: (DataLoader(Squares(turn), 32), {}),
    "a subset": lambda: (DataLoader(Subset(Squares(turn), range(127, 20, -1)), 32), {}),
    "joined": lambda: (DataLoader(ConcatDataset([Squares(turn, slice(61)), Squares(turn, slice(61, 128))]), 32), {}),
    "a wrapper": lambda: (DataLoader(Turning(Squares()), 32), {}),
    "collate_fn": lambda: (DataLoader(Squares(), 32, collate_fn=turning_collate), {}),
    "batch_fn": lambda: (DataLoader(Squares(), 32), {"batch_fn": lambda batch: (batch[0], turn(batch[1]))}),
    "shuffled": lambda: (DataLoader(Squares(turn, UNEVEN), 32, shuffle=True), {}),
}


@pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
@pytest.mark.parametrize("way", WAYS)
def test_renumbered_labels_are_refused_and_the_advice_works(way):
    loader, options = WAYS[way]()
    with pytest.raises(ConfigurationError, match=r"renumbered.*hint_classes"):
        explained(loader, **options)
    loader.dataset.hint_classes = TURNED
    assert explained(loader, **options).top_neurons("red", 1) == [0]


@pytest.mark.parametrize(
    "method",
    [
        find_shortcuts,
        lambda *arguments: find_patterns(*arguments, "colours", count=4, progress=False),
        lambda *arguments: explain_causes(*arguments, layers="colours", steps=1, trials=8, progress=False),
        lambda *arguments: trace_circuit(*arguments, "red", ["colours", "classes"], progress=False),
    ],
)
def test_every_method_that_names_classes_refuses_them(method):
    with pytest.raises(ConfigurationError, match="renumbered"):
        method(toy.network(), DataLoader(Squares(turn), 32))


def test_the_refusal_comes_before_the_first_training_step(tmp_path):
    trainer, loader = tiny.trainer(tmp_path, [HintCallback()]), DataLoader(Squares(turn), 32)
    with pytest.raises(ConfigurationError, match=r"lists as 0 \('red'\) come as 1"):
        trainer.fit(tiny.Module(toy.network()), loader, loader)
    assert trainer.global_step == 0


def from_one():
    data = Squares(lambda label: label - 1)
    data.targets = [label + 1 for label in data.targets]
    return data


def with_wrong_labels():
    data = Squares()
    true_labels = cycle(data.targets.copy())
    data.targets[:8] = reversed(data.targets[:8])
    data.renumber = lambda _: next(true_labels)
    return data


@pytest.mark.parametrize(
    "make", [Squares, from_one, with_wrong_labels, lambda: Turning(Squares(), classes=TURNED)], ids=range(4)
)
def test_names_that_are_right_pass(make):
    assert explained(DataLoader(make(), 32)).top_neurons("red", 1) == [0]
