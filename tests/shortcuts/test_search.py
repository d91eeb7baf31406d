import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.ops import box_area, masks_to_boxes

from hint_lightning import ConfigurationError, HintWarning
from hint_lightning.model.hooks import intercept
from hint_lightning.reporting.shortcuts import draw_evidence, report
from hint_lightning.shortcuts import ShortcutResult, find_shortcuts
from hint_lightning.synthetic.marks import plant
from tests import tiny
from tests.shortcuts.planted import TAGGED, accuracy, loader, textures, trained

KIND = "moving tag"
IMAGES, LABELS = textures(kind=KIND).tensors
PLAIN = textures().tensors[0]


def alarms(suspects):
    return [suspect.label for suspect in suspects if suspect.alarm]


def assert_same(found, expected):
    undated = ([replace(suspect, since=None) for suspect in suspects] for suspects in (found, expected))
    found, expected = (ShortcutResult(suspects, []).to_record() for suspects in undated)
    assert repr(found.meta) == repr(expected.meta)
    torch.testing.assert_close(found.tensors, expected.tensors)


@pytest.fixture(scope="module")
def suspects():
    return find_shortcuts(trained(KIND), loader(kind=KIND))


@pytest.mark.parametrize(("kind", "share"), [("tag", 0.7), (KIND, 1.0), ("frame", 1.0)])
def test_a_learned_mark_raises_one_alarm_with_the_true_figures(kind, share):
    model = trained(kind, share)
    found = find_shortcuts(model, loader(kind=kind, share=share))
    assert alarms(found) == [TAGGED] == [found[0].label]
    assert (found[0].name, found[0].mark.is_fixed) == ("upright", kind != KIND)
    assert found[0].share == pytest.approx(share, abs=0.1)
    assert found[0].flipped == pytest.approx(accuracy(model, plant(PLAIN[LABELS != TAGGED], kind), TAGGED), abs=0.2)
    assert sorted(suspect.label for suspect in found) == [0, 1, 2, 3]


def test_a_clean_model_on_clean_images_has_no_alarm_and_no_mark():
    found = find_shortcuts(trained(), loader())
    assert [(suspect.alarm, suspect.mark) for suspect in found] == [(False, None)] * 4
    assert list(report(ShortcutResult(found, [])).pictures) == ["strongest", "patches"]


def test_wordnet_ids_are_shown_as_words():
    data = textures()
    data.classes = ["n01443537", "n02391049", "n07747607", "n07753592"]
    names = {suspect.label: suspect.name for suspect in find_shortcuts(trained(), DataLoader(data, 32))}
    assert names == {0: "goldfish", 1: "zebra", 2: "orange", 3: "banana"}


def test_a_regular_texture_is_no_mark():
    found = find_shortcuts(trained("any background"), [textures(kind="any background").tensors[:2]])
    assert [suspect.mark for suspect in found] == [None] * 4


def test_a_mark_that_the_model_never_learned_is_listed_without_an_alarm():
    tagged = plant(PLAIN, "tag")
    assert accuracy(trained(), tagged, 1) < accuracy(trained(), PLAIN, 1) + 0.05
    found = find_shortcuts(trained(), [(torch.where((LABELS == 1)[:, None, None, None], tagged, PLAIN), LABELS)])
    assert alarms(found) == []
    assert [suspect.label for suspect in found if suspect.mark] == [1]


def test_the_outline_is_the_planted_tags_and_the_exhibit_is_what_the_model_saw(suspects):
    has_it, masks = suspects[0].mark.locate(IMAGES)
    truth = (IMAGES != PLAIN).any(1)
    assert has_it.equal(LABELS == TAGGED)
    assert masks[truth].all()
    assert masks[has_it].sum() < 1.8 * truth.sum()
    exhibit = suspects[0].exhibit
    for name, seen in exhibit.seen.items():
        assert [textures().classes[c] for c in trained(KIND)(getattr(exhibit, name) / 255).argmax(1)] == seen
    assert exhibit.seen["after"] == ["upright"] * 6
    assert "upright" not in exhibit.seen["before"]


@pytest.mark.parametrize("seed", range(6))
def test_what_every_class_has_is_no_mark_and_hides_none(seed):
    """The tag covers a corner of the frame, which must not become a mark of the classes that still show it."""
    framed = [(plant(textures(kind=kind).tensors[0], "frame"), LABELS) for kind in (None, "tag")]
    assert [suspect.mark for suspect in find_shortcuts(trained(), framed[:1], seed=seed)] == [None] * 4
    (found,) = (suspect for suspect in find_shortcuts(trained(), framed[1:], seed=seed) if suspect.mark)
    assert found.label == TAGGED
    assert not found.mark.mask[16:].any()


def test_the_named_neurons_carry_the_flips(suspects):
    model, layer, hosts = trained(KIND), suspects[0].layer, PLAIN[LABELS != TAGGED]
    untagged = model.middle(model.early(hosts))

    def flipped_without(neurons):
        is_reset = torch.isin(torch.arange(16), torch.tensor(neurons))[:, None, None]
        with intercept(model, {layer: lambda output: torch.where(is_reset, untagged, output)}):
            return accuracy(model, plant(hosts, KIND), TAGGED)

    rest = [neuron for neuron in range(16) if neuron not in suspects[0].neurons]
    assert layer == "middle"
    assert flipped_without(suspects[0].neurons) + 0.3 < min(flipped_without(rest[:5]), flipped_without(rest[-5:]))


def test_a_mark_that_is_the_annotated_object_is_not_taken_for_one():
    found = find_shortcuts(trained(KIND), [(IMAGES, LABELS, (IMAGES != PLAIN).any(1))])
    assert alarms(found) == []
    assert [suspect.label for suspect in found if suspect.mark and suspect.flipped > 0.3] == [TAGGED]


@pytest.mark.parametrize("annotation", ["masks", "boxes"])
def test_the_background_report_tells_a_model_that_uses_them_from_one_that_does_not(annotation):
    images, labels, masks = textures(kind="background").tensors
    boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    batches = [(images, labels, masks if annotation == "masks" else boxes)]
    biased, clean = (find_shortcuts(trained(kind), batches) for kind in ("background", "any background"))
    assert [(suspect.alarm, suspect.cause) for suspect in biased] == [(True, "background")] * 4
    assert alarms(clean) == []
    assert min(s.background_flipped for s in biased) > max(s.background_flipped for s in clean) + 0.3
    assert min(s.background_reliance for s in biased) > max(s.background_reliance for s in clean) + 0.3
    inside = masks.float().mean() if annotation == "masks" else box_area(boxes).mean() / 32**2
    assert [suspect.background_area for suspect in clean] == pytest.approx([1 - float(inside)] * 4, abs=0.04)
    assert draw_evidence(biased[0]).width > 600


def test_without_annotations_the_background_is_unknown(suspects):
    assert all(s.background_reliance != s.background_reliance for s in suspects)


def test_batch_size_inference_mode_and_one_hot_labels_change_nothing_and_the_model_stays(suspects):
    model, state = copy.deepcopy(trained(KIND)).train(), torch.get_rng_state()
    data = TensorDataset(IMAGES, nn.functional.one_hot(LABELS))
    data.classes = textures().classes
    with torch.inference_mode():
        assert_same(find_shortcuts(model, DataLoader(data, 7, generator=torch.Generator())), suspects)
    tiny.assert_same_weights(model, trained(KIND))
    assert torch.get_rng_state().equal(state)
    assert model.training
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


class Wrapped(nn.Module):
    def __init__(self, before, after=lambda logits: logits):
        super().__init__()
        self.net, self.before, self.after = trained(KIND), before, after

    def forward(self, images):
        return self.after(self.net(self.before(images)))


FORMS = {
    "bytes, channels last": ((IMAGES * 255).byte().movedim(1, 3), lambda x: x.movedim(3, 1) / 255),
    "normalised, in place": (IMAGES * 4 - 2, lambda x: x.clone().add_(2).div_(4)),
    "large and oblong": (IMAGES.repeat_interleave(4, 2).repeat_interleave(2, 3), nn.AvgPool2d((4, 2))),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_image_and_probabilities(form):
    images, before = FORMS[form]
    found = find_shortcuts(Wrapped(before, lambda logits: logits.softmax(1)), [(images, LABELS)])
    assert alarms(found) == [TAGGED]
    assert found[0].share == 1


def test_a_single_logit():
    model = Wrapped(nn.Identity(), lambda logits: logits[:, TAGGED] - logits[:, [0, 1, 3]].amax(1))
    assert alarms(find_shortcuts(model, [(IMAGES, (LABELS == TAGGED).float())])) == [1]


def test_it_goes_on_with_fewer_images_when_memory_runs_out(suspects):
    def refuse(images):
        if len(images) > 9:
            raise torch.OutOfMemoryError("out of memory")
        return images

    found = find_shortcuts(Wrapped(refuse), loader(kind=KIND))
    assert [(s.label, s.strength) for s in found] == [(s.label, s.strength) for s in suspects]


def test_it_says_which_classes_it_could_not_examine():
    rare = torch.where((LABELS == 0) & (torch.arange(160) > 20), -1, LABELS)
    with pytest.warns(HintWarning) as told:
        assert {suspect.label for suspect in find_shortcuts(trained(KIND), [(IMAGES, rare)])} == {1, 2, 3}
    assert "34 of 160 images have no label" in str(told[0].message)
    assert "'0'. The reason: the loader has fewer than 8" in str(told[1].message)
    (chosen,) = find_shortcuts(trained(KIND), loader(kind=KIND), max_images=40, classes=[TAGGED])
    assert chosen.alarm
    with pytest.warns(HintWarning, match="there to flip"):
        assert find_shortcuts(trained(), [(IMAGES[LABELS == 1], LABELS[LABELS == 1])], classes=[1]) == []


def test_a_diverged_model_gives_no_all_clear():
    model = copy.deepcopy(trained())
    model.head[2].weight.data[0, 0] = torch.nan
    with pytest.raises(FloatingPointError, match="not finite"):
        find_shortcuts(model, loader())


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (loader(), {"layer": "midle"}, "Nearest names: 'middle'"),
        (loader(), {"layer": "head"}, "cannot show where"),
        (loader(), {"layer": ["late"]}, "one layer's name"),
        (loader(), {"classes": [4]}, "classes 0 to 3"),
        (loader(), {"max_image": 64}, "Nearest names: 'max_images'"),
        ([], {}, "no images"),
        ([(IMAGES[:2], LABELS[:2]), (IMAGES, LABELS + 1)], {}, "Label 4 is out of range"),
        ([(IMAGES[:, 0, 0], LABELS)], {}, "Could not call the model"),
        ([(IMAGES[:, :, :6, :6], LABELS)], {}, "pictures of at least"),
    ],
)
def test_wrong_input_is_named(batches, options, message):
    with pytest.raises(ConfigurationError, match=message):
        find_shortcuts(trained(), batches, **options)


def test_a_class_name_stays_text(suspects):
    shown = report(ShortcutResult([replace(suspects[0], name="a/b $\\x$ <i>|\n" * 20)], []))
    assert all(tag.count("/") <= 1 and "\n" not in tag for tag in [*shown.pictures, *shown.scalars])
    assert all(picture.draw().width < 1000 for picture in shown.pictures.values())
    assert "<i>" not in shown.tables["suspects"].to_markdown()
