"""Stored results with a baseline, reliance, each kind of target, names and shortcuts. They are never written again."""

import json

import pytest
import torch

from hint_lightning.reporting import hint, shortcuts
from tests import kinds, wired
from tests.compatibility.findings import FOLDER, KINDS, opened, run, values
from tests.compatibility.test_stored import assert_whole
from tests.language.planted import NAMES
from tests.shortcuts.planted import TAGGED, textures

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")


def assert_as_recorded(kind, result, tolerance):
    found, recorded = values(result), json.loads((FOLDER / kind / "values.json").read_text())
    for name, expected in recorded.items():
        assert found[name] == pytest.approx(expected, abs=tolerance, nan_ok=True), name


@pytest.mark.parametrize("kind", KINDS)
def test_it_loads_whole_gives_the_recorded_values_and_can_be_drawn(kind):
    history = opened(kind)
    snapshots = [*history, *([history.baseline] if kind == "readability" else [])]
    for snapshot, path in zip(snapshots, sorted((FOLDER / kind).glob("*.safetensors")), strict=True):
        assert_whole(snapshot.result, path)
    assert_as_recorded(kind, history[-1].result, 1e-5)
    report = shortcuts.report(history[-1].result) if kind == "shortcuts" else hint.report(history[-1])
    assert min(picture.draw().width for picture in report.pictures.values()) > 200


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "shortcuts"])
def test_the_same_run_still_gives_them_and_pairs_with_the_stored_one(kind, tmp_path):
    """The shortcut's model is left out, as it is trained, and training differs between processors."""
    run(kind, tmp_path)
    now, then = opened(kind, tmp_path)[-1].result, opened(kind)[-1].result
    assert_as_recorded(kind, now, 5e-3)
    for change in now.changes_since(then).values():
        assert change.p_value > 0.05 or abs(change.after - change.before) < 1e-3  # segments choose another ridge


def test_a_stored_run_tells_what_was_planted_against_its_baseline():
    history, concepts = opened("readability"), ["animal", "dog", "pug", "car"]
    changes = history.changes("net.mixed")
    assert {name: (c.verdict, c.before) for name, c in changes.items()} == dict.fromkeys(concepts, ("stronger", 0.5))
    assert history.emergence("net.mixed")["dog"] == 0
    assert history.onsets("net.mixed")["dog"].reason == "readable from epoch 0, used from epoch 1"
    result = history[-1].result
    truth = wired.true_reliance(wired.network(), "mixed", result.neurons)
    torch.testing.assert_close(result.reliance, truth[:, [0, 1, 3, 8]])


@pytest.mark.parametrize(
    ("kind", "regions", "concept"),
    [("image", "image", "dog"), ("attributes", "image", "red"), ("segments", "segments", "dog")],
)
def test_each_kind_of_target_still_finds_the_dogs(kind, regions, concept):
    result, (images, labels) = opened(kind)[0].result, kinds.Labelled(12, seed=5).patches.tensors
    assert (result.regions, result.top_neurons(concept, 1)) == (regions, [wired.UNUSED])
    maps = result.concept_maps(kinds.Module(wired.network()), images, concept)
    assert maps.amax((1, 2))[labels < 2].min() > maps.amax((1, 2))[labels >= 2].max()


def test_stored_names_and_phrases_need_no_language_model():
    result = opened("language")[0].result
    assert [name.text for name in result.names.values()] == NAMES
    assert (result.phrases, result.top_neurons("green", 1)) == (("green",), [1])


def test_a_stored_shortcut_still_finds_its_mark_in_new_images():
    (suspect,), (images, labels) = opened("shortcuts")[0].result.alarms, textures(40, seed=7, kind="moving tag").tensors
    assert (suspect.name, suspect.cause, suspect.layer) == ("upright", "patch", "net.middle")
    assert suspect.mark.locate(images)[0].equal(labels == TAGGED)
