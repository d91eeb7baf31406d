"""Discovered concepts take the names of HINT's, on a network that finds red, green and blue patches."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning import CausalConceptCallback, HintCallback, HintWarning, explain, load_history
from hint_lightning.causal import explain_causes
from hint_lightning.causal.naming import name_concepts
from hint_lightning.reporting.causal import report
from tests import tiny

COLOURS = ["red", "green", "blue"]
SMALL = {"layers": "net.0", "n_concepts": 3, "steps": 20, "trials": 256}


def loader(classes=COLOURS):
    labels, generator = torch.arange(120) % 3, torch.Generator().manual_seed(0)
    images = 0.1 * torch.rand(120, 3, 12, 12, generator=generator)
    for image, label, (y, x) in zip(images, labels, torch.randint(8, (120, 2), generator=generator), strict=True):
        image[label, y : y + 4, x : x + 4] += 1
    data = TensorDataset(images, labels)
    data.classes = classes
    return DataLoader(data, 40)


def module(classes=3):
    net = nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes, bias=False))
    weights = {"0.weight": torch.eye(3)[..., None, None], "0.bias": torch.zeros(3)}
    net.load_state_dict({**weights, "3.weight": 50 * torch.eye(classes, 3)})
    return tiny.Module(net)


def assert_named_by_colour(result, model):
    images, labels = loader().dataset[:3]
    for entry in result.ranking:
        lit = result.concept_maps(model, images, entry.concept).sum(dim=(1, 2))
        assert entry.name == entry.favours == COLOURS[labels[lit.argmax()]]
        assert entry.overlap > 0.9
    assert {entry.name for entry in result.ranking} == set(COLOURS)


def test_names_come_from_a_hint_result_even_if_a_class_has_no_images():
    model, data = module(4), loader([*COLOURS, "black"])
    with pytest.warns(HintWarning, match="black"):
        hint = explain(model, data, layers="net.0", progress=False)
    result = explain_causes(model, data, names_from=hint, **SMALL)
    assert_named_by_colour(result, model)
    table = report(result).tables["effects"]
    assert {row[table.columns.index("HINT concept")] for row in table.rows} == set(COLOURS)


@pytest.mark.filterwarnings("error::hint_lightning.HintWarning")
@pytest.mark.parametrize("every_n_epochs", [None, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_the_callbacks_find_each_other_in_any_order(tmp_path, order, every_n_epochs):
    model, hint = module(), HintCallback("net.0", strict=True)
    causal = CausalConceptCallback(**SMALL, every_n_epochs=every_n_epochs, strict=True)
    trainer = tiny.trainer(tmp_path, [hint, causal][::order], max_epochs=1)
    trainer.fit(model, loader(), loader())
    assert_named_by_colour(load_history(tmp_path, "causal")[-1].result, model)
    assert len(hint.history) == 1
    assert any(key.startswith("hint/") for key in trainer.callback_metrics)
    from_disk = explain_causes(model, loader(), names_from=load_history(tmp_path)[-1], **SMALL)
    assert from_disk.ranking == causal.history[-1].result.ranking


def test_names_from_earlier_weights_come_with_a_warning(tmp_path):
    callbacks = [HintCallback("net.0", every_n_epochs=2), CausalConceptCallback(**SMALL)]
    with pytest.warns(HintWarning, match="HINT snapshot of earlier weights"):
        tiny.trainer(tmp_path, callbacks, max_epochs=3).fit(module(), loader(), loader())


class Halves:
    concepts = ("left", "top")

    def refit(self, concept):
        mask = torch.tensor([[1.0, -1], [1, -1]])
        return lambda features: (mask if concept == "left" else mask.T).expand(len(features), 1, 2, 2)


def test_the_overlap_is_intersection_over_union_of_all_images():
    maps = torch.zeros(2, 3, 2, 2)
    maps[0, 0, :, 0] = maps[1, 0, 1] = 1  # 3 of its 4 cells are among the 4 on the left
    maps[0, 1, 0, 1] = 0.5
    maps[:, 2, 1, 1] = 1
    names, overlaps = name_concepts(maps, Halves(), torch.zeros(2, 1, 5, 2, 2))
    assert names == ["left", "top", None]
    assert overlaps.tolist() == pytest.approx([3 / 5, 1 / 4, 0])
