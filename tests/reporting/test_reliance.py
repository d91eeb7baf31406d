"""Pictures, tables and pages that show reliance."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from torch import nn

from hint_lightning import ConceptHierarchy, ConfigurationError, ablate
from hint_lightning.hint import trace_circuit
from hint_lightning.reporting import hint, hint_tables, reliance
from hint_lightning.reporting.circuit import draw_circuit
from hint_lightning.reporting.drawing import to_image
from hint_lightning.reporting.explorer import sheets
from hint_lightning.reporting.explorer.catalogue import Catalogue
from hint_lightning.storage.snapshot import Snapshot
from hint_lightning.storage.store import write_snapshot
from tests import tiny, wired
from tests.reporting.test_loggers import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")


@pytest.fixture(scope="module")
def result():
    return wired.explained(wired.network(), "colours")


def holds(picture, part):
    whole, wanted = np.array(picture), np.array(part)
    corners = np.argwhere((whole == wanted[0, 0]).all(2))
    return any(np.array_equal(whole[y : y + part.height, x : x + part.width], wanted) for y, x in corners)


def test_the_unused_neuron_is_drawn_far_right_on_the_zero_line(result):
    chart = np.array(reliance._chart(result, result.column("dog"), (460, 400), named=0))
    ys, xs = (chart == ImageColor.getrgb(reliance.READABLE)).all(2).nonzero()
    zero_line = (chart == ImageColor.getrgb(reliance._AXIS)).all(2).sum(1).argmax()
    assert ys[xs == xs.max()].mean() == zero_line
    assert (chart == ImageColor.getrgb(reliance.BOTH)).all(2).nonzero()[0].max() < zero_line
    assert holds(reliance.draw_reliance(result, "dog"), to_image(result.crops.of(wired.UNUSED)[0], 52))


def test_without_reliance_nothing_is_drawn_for_it(result):
    old = replace(result, use=None)
    found = [hint.report(Snapshot({"layer": own})) for own in (result, old)]
    assert found[0].pictures.keys() - found[1].pictures.keys() == {"layer/reliance"}
    assert {row[-1] for row in found[1].tables["layer/top_neurons"].cells()} == {"-"}
    with pytest.raises(ConfigurationError, match="no ranking by reliance"):
        reliance.draw_reliance(old, "dog")


def test_tables_say_which_ranking_they_show(result):
    table = hint_tables.top_neurons(result)
    dog = dict(zip(table.columns, table.rows[1], strict=True))
    assert (dog["by Shapley value"][0], dog["by reliance"]) == (str(wired.UNUSED), "0, 1")
    found = ablate(wired.network(), tiny.loader(), result, "dog", top=2, by="reliance", fill="mean", progress=False)
    assert (
        "by reliance in colours, or as many random ones, replaced by" in hint_tables.ablations(found, "colours").caption
    )


@pytest.mark.parametrize("strength", [1, 0])
def test_a_circuit_is_drawn_with_its_crops_whatever_its_name(strength):
    model, options = wired.network(), {"hierarchy": ConceptHierarchy.flat(NAMES), "progress": False}
    model.head.weight.data *= strength
    circuit = trace_circuit(model, tiny.loader(wired.DATA), "$x^$", ["colours", "mixed"], **options)
    picture = draw_circuit(circuit)
    shown = [holds(picture, to_image(circuit.crops[k].of(n)[0], 44)) for k, own in circuit.nodes.items() for n in own]
    assert shown == [True, True] * strength
    red, green, _ = np.array(picture)[:, 200:380].astype(int).transpose(2, 0, 1)  # between the two layers
    assert (red > green + 80).any() == bool(strength)


def test_the_explorer_has_both_rankings_and_any_neurons_crops(tmp_path, monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 300, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(300, 6, 1))
    result = wired.explained(model, "0")
    write_snapshot(tmp_path / "hint-000000.safetensors", Snapshot({"0": result}))
    catalogue = Catalogue({tmp_path: ""})
    query = {"run": catalogue.scan()[0].id, "layer": "0", "snapshot": 0}
    relied_on = [[neuron for neuron, _ in own] for own in catalogue.part("frame", query)["relied_on"]]
    assert relied_on == [result.top_neurons(concept, by="reliance") for concept in result.concepts]
    assert set(catalogue.part("pictures", query)["crops"]["neurons"]) >= {n for own in relied_on for n in own}
    monkeypatch.setattr(sheets, "_SHEET_ROWS", 128)
    crops = catalogue.part("crops", query)["crops"]
    assert (crops["neurons"], crops["rows"]) == (list(range(300)), 128)
    sheet = np.array(Image.open(io.BytesIO(base64.b64decode(crops["sheet"].partition(",")[2]))), dtype=int)
    tile = sheet[(299 - 256) * 32 :, (2 * 4 + 1) * 32 :][:32, :32]
    assert np.abs(tile - result.crops.of(299)[1].permute(1, 2, 0).numpy()).mean() < 3
