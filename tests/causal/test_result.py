from pathlib import Path

import pytest
import torch
from scipy.stats import binomtest
from torch.testing import assert_close

from hint_lightning.causal import CausalHistory, CausalResult, Covering, expected_effect
from hint_lightning.causal.covering import count_losses
from hint_lightning.causal.layer import scale_maps
from hint_lightning.causal.network import SplicedNetwork
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.model.network import Network
from hint_lightning.reporting.causal import report
from hint_lightning.storage.snapshot import Snapshot
from hint_lightning.storage.store import read_snapshot, write_snapshot
from hint_lightning.synthetic.patches import WiredPatchNet


def first_with(patches, a, b):
    return patches.images[(patches.present == torch.tensor([a, b])).all(dim=1)][0]


def test_one_image_relies_on_a_and_not_on_b(wired, patches):
    entries = wired.image_effects(WiredPatchNet(), first_with(patches, True, True))
    by_concept = {entry.concept: entry for entry in entries}
    assert {entry.concept for entry in entries[:2]} == {("colours", 0), ("parts", 0)}
    a, b = by_concept["parts", 0], by_concept["parts", 1]
    assert (a.high, b.high, a.prediction) == (True, True, "with A")
    assert a.predicted == pytest.approx(-1, abs=0.05)
    assert a.measured == pytest.approx(float(torch.tensor(-4.0).sigmoid() - torch.tensor(4.0).sigmoid()), abs=1e-4)
    assert (b.effect, b.predicted, b.measured) == pytest.approx((0, 0, 0), abs=0.02)


def test_the_absence_of_a_explains_an_image_with_b_alone(wired, patches):
    entries = wired.image_effects(WiredPatchNet(), first_with(patches, False, True))
    a = max(entries, key=lambda entry: entry.effect)
    assert (a.concept, a.high, a.prediction, a.predicted, a.measured) == (("colours", 0), False, "without A", 0, 0)
    assert a.effect > 0.05


def test_zeroing_a_concept_equals_erasing_its_patch(wired, patches):
    model = WiredPatchNet()
    assert_close(wired.intervene(model, patches.images), model(patches.images))
    assert_close(wired.intervene(model, patches.images, [("colours", 0)]), model(patches.without(0).images))


def test_covering_a_mask_does_what_zeroing_its_concept_does(wired):
    a, b = (wired.effect(("parts", index)).covering for index in (0, 1))
    assert (a.verdict, a.zeroed, a.covered) == ("passes", 1, 1)
    assert a.elsewhere < 0.2
    assert b.verdict == wired.covering(("parts", 0), 0).verdict == "untested"  # zeroing takes nothing from these
    assert "Its mask shows the pixels behind that" in report(wired).findings[0].text
    with pytest.raises(ConfigurationError, match="below 2"):
        wired.covering(("parts", 0), 2)


def test_a_mask_on_pixels_that_do_not_matter_fails(wired, patches):
    """Zeroing A's concept takes the class away. Here it is given B's mask, which the network ignores."""
    model, images = WiredPatchNet(), patches.images[patches.present.all(1)][:20]
    with torch.no_grad():
        maps = model.parts(model.colours(images))
        maps /= maps.amax((2, 3), keepdim=True)
        network = SplicedNetwork(Network(model))
        arguments = torch.ones(20, dtype=torch.long), torch.ones(20, dtype=torch.bool), 2
        a, b = (count_losses(network, wired.layers["parts"].site, images, maps[:, n], *arguments)[1] for n in (0, 1))
    assert [Covering.from_counts(counts).verdict for counts in (a, b)] == ["passes", "fails"]


def test_the_p_value_is_the_sign_tests():
    found = Covering.from_counts(torch.tensor([30, 25, 12, 5, 10]))
    assert found.p_value == pytest.approx(binomtest(10, 13, alternative="greater").pvalue)


def test_the_ranking_is_the_graphs_expected_effect(learned):
    for entry in learned.ranking:
        assert entry.effect == pytest.approx(expected_effect(learned.graph, entry.concept), abs=1e-6)


def test_the_examples_show_their_concept(wired):
    layer = wired.layers["colours"]
    red = wired.thumbnails[layer.examples[0], 0] > 220
    assert (red.sum(dim=(1, 2)) == 64).all()
    assert_close(layer.example_maps[0] / 255, torch.nn.functional.avg_pool2d(red.float(), 2), rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("concept", "message"), [("label", "a pair"), (3, "a pair"), (("part", 0), "'parts'"), (("parts", -1), "0 to 2")]
)
def test_unknown_concepts_are_refused(wired, concept, message):
    with pytest.raises(ConfigurationError, match=message):
        wired.effect(concept)


def test_images_of_the_wrong_shape_are_refused(wired, patches):
    model, images = WiredPatchNet(), patches.images[:2]
    with pytest.raises(ConfigurationError, match=r"one image of shape \(3, 32, 32\); got \(2, 3, 32, 32\)"):
        wired.image_effects(model, images)
    for wrong in (images[0], images[:0], images[..., :16], list(images)):
        with pytest.raises(ConfigurationError, match="must be a batch of images"):
            wired.concept_maps(model, wrong, ("parts", 0))
        with pytest.raises(ConfigurationError, match="must be a batch of images"):
            wired.intervene(model, wrong)


@pytest.mark.parametrize("kind", ["wired", "learned"])
def test_a_stored_result_is_whole(kind, request, patches, tmp_path):
    result, model, images = request.getfixturevalue(kind), WiredPatchNet(), patches.images[:4]
    write_snapshot(tmp_path / "file", Snapshot({"result": result}))
    loaded = read_snapshot(tmp_path / "file", CausalResult).result
    assert loaded.to_record().meta == result.to_record().meta
    assert_close(loaded.to_record().tensors, result.to_record().tensors, rtol=0, atol=0, equal_nan=True)
    assert loaded.image_effects(model, images[0]) == result.image_effects(model, images[0])
    assert torch.equal(
        loaded.concept_maps(model, images, ("parts", 1)), result.concept_maps(model, images, ("parts", 1))
    )


def test_format_1_still_loads(patches):
    result = CausalHistory.load(Path(__file__).parents[1] / "compatibility" / "v1" / "causal")[-1].result
    top, images = result.ranking[0], patches.images[:64]
    assert (result.agreement, result.images, result.held_out) == (1, 128, 32)
    assert (top.name, top.overlap > 0.5) == ("with A", True)
    assert (top.favours, top.effect) == ("with A", pytest.approx(0.5, abs=0.02))
    assert torch.equal(result.intervene(WiredPatchNet(), images).argmax(dim=1), patches.present[:64, 0].long())
    assert not result.intervene(WiredPatchNet(), images, [top.concept]).argmax(dim=1).any()
    assert result.graph.probability("prediction", do={top.concept: 1})[1] > 0.95
    assert all(picture.draw().width > 300 for picture in report(result).pictures.values())


def test_unclipped_maps_keep_the_shape_of_a_strong_concept_and_leave_a_weak_one_alone():
    maps, peaks = torch.tensor([[1.0, 4, 8], [0, 0.5, 1]]).view(2, 1, 1, 3), torch.tensor([2.0])
    assert scale_maps(maps, peaks, clip=True).view(2, 3).tolist() == [[0.5, 1, 1], [0, 0.25, 0.5]]
    assert scale_maps(maps, peaks).view(2, 3).tolist() == [[0.125, 0.5, 1], [0, 0.25, 0.5]]
