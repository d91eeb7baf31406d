"""The step's own loss or metric shows which tensors are the labels. Without that, a batch must have one reading."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import _get_current_function_mode_stack
from torch.utils.data import TensorDataset
from torchmetrics.functional import accuracy

from hint_lightning import ConfigurationError, HintCallback, HintWarning, ShortcutCallback, explain
from hint_lightning.synthetic import toy
from tests import tiny
from tests.step.steps import IMAGES, LABELS, Forwarding, Stepping, explained, hint, validate
from tests.step.test_views import scenes, segmenter

SITES = torch.randint(6, (len(LABELS),), generator=torch.Generator().manual_seed(0))
USES = {
    "a loss": lambda m, b: functional.cross_entropy(m(b[0]), b[2]),
    "a loss module, beside a metric by site": lambda m, b: (b[1] == 0, nn.NLLLoss()(m(b[0]).log_softmax(1), b[2])),
    "smoothed labels": lambda m, b: functional.cross_entropy(m(b[0]), 0.9 * functional.one_hot(b[2], 6) + 0.01),
    "a metric": lambda m, b: accuracy(m(b[0]), b[2], "multiclass", num_classes=6),
    "a comparison": lambda m, b: m(b[0]).argmax(1) == b[2],
}


@pytest.mark.parametrize("use", USES)
def test_of_two_columns_the_one_that_the_step_uses_is_taken(tmp_path, use):
    module = Forwarding(USES[use])
    found = validate(tmp_path, module, data=TensorDataset(IMAGES, SITES, LABELS)).result
    tiny.assert_same_result(found, explained(module.net))
    assert not _get_current_function_mode_stack()


@pytest.mark.parametrize("kind", [hint, ShortcutCallback])
def test_two_columns_that_nothing_tells_apart_are_refused_and_the_advice_works(tmp_path, kind):
    module, data = Forwarding(lambda m, b: m(b[0])), TensorDataset(IMAGES, SITES, LABELS)
    with pytest.raises(ConfigurationError, match=r"batch\[1\] and batch\[2\].*batch_fn"):
        tiny.fit(tmp_path, [kind()], module, tiny.loader(data))
    assert module.trainer.global_step == 0
    assert validate(tmp_path, module, kind(batch_fn=lambda batch: (batch[0], batch[2])), data)


def test_shortcuts_take_the_steps_labels_too(tmp_path):
    images, labels = toy.loader(tagged=True).dataset[:]
    module, callback = Forwarding(USES["a loss"], net=toy.network(tagged=True)), ShortcutCallback(strict=True)
    validate(tmp_path, module, callback, TensorDataset(images, labels.flip(0), labels))
    assert [suspect.label for suspect in callback.suspects if suspect.alarm] == [0]


def test_a_dict_with_keys_of_its_own_needs_no_batch_fn(tmp_path):
    batches = [{"photo": x, "site": s, "kind": y} for x, s, y in tiny.loader(TensorDataset(IMAGES, SITES, LABELS))]
    module = Forwarding(lambda m, b: functional.cross_entropy(m(b["photo"]), b["kind"]))
    tiny.assert_same_result(validate(tmp_path, module, data=batches).result, explained(module.net))


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.other, self.net = tiny.network(seed=1).head, tiny.network()

    def forward(self, images):
        maps = self.net[:2](images)
        return self.other(maps), self.net.head(maps)


def test_one_head_is_matched_with_its_own_column(tmp_path):
    columns = torch.stack([SITES, LABELS], dim=1)
    module = Stepping(lambda m, b: functional.cross_entropy(m.net(b[0])[1], b[1][:, 1]), net=Heads())
    found = validate(tmp_path, module, data=TensorDataset(IMAGES, columns)).result
    tiny.assert_same_result(found, explained(module.net.net))
    six = columns.repeat(1, 3)
    with pytest.raises(ConfigurationError, match=r"no yes or no.*batch\[1\]\[:, 0\]"):
        explained(module.net.net, labels=six)
    advised = explained(module.net.net, labels=six.flip(1), batch_fn=lambda batch: (batch[0], batch[1][:, 0]))
    tiny.assert_same_result(advised, found)


def test_what_the_loss_ignores_is_left_out(tmp_path):
    module = Forwarding(lambda m, b: functional.cross_entropy(m(b[0]), b[1], ignore_index=2))
    with pytest.warns(HintWarning, match="12 of 72 images have no label"):
        found = validate(tmp_path, module).result
    tiny.assert_same_result(found, explained(module.net, labels=LABELS.masked_fill(LABELS == 2, -1)))
    images, masks = scenes((12, 12))
    masks[:, :4] = 7
    net = nn.Sequential(segmenter(2), nn.Upsample(scale_factor=2))
    module = Stepping(lambda m, b: functional.cross_entropy(m.net(b[0]), b[1], ignore_index=7), net=net)
    found = validate(tmp_path / "masks", module, HintCallback("net.0.1"), TensorDataset(images, masks)).result
    assert found.concepts == ["class 0", "class 1"]


def of_width(outputs, step, labels=LABELS):
    data = TensorDataset(IMAGES, labels)
    return Forwarding(step, net=tiny.network(outputs)), HintCallback("net.late", permutations=2), data


OTHER_TASKS = {
    "a projection": (32, lambda m, b: m(b[0])),
    "as wide as the classes, but trained on turns": (6, lambda m, b: functional.cross_entropy(m(b[0]), 0 * b[1])),
    "regression on the label": (1, lambda m, b: functional.mse_loss(m(b[0])[:, 0], b[1].float())),
    "an ordinal head": (5, lambda m, b: m(b[0])),
}


@pytest.mark.parametrize("task", OTHER_TASKS)
def test_outputs_that_are_not_the_labels_logits_give_no_saliency(tmp_path, task):
    module, callback, data = of_width(*OTHER_TASKS[task])
    with pytest.warns(HintWarning, match="whole images"):
        found = validate(tmp_path, module, callback, data).result
    tiny.assert_same_result(found, explained(module.net, regions="image", hierarchy=None))
    assert len(found.concepts) == 6


def test_a_wider_head_is_trusted_once_a_loss_or_its_answers_show_it(tmp_path):
    module, callback, data = of_width(32, lambda m, b: functional.cross_entropy(m(b[0]), b[1]))
    assert validate(tmp_path, module, callback, data).result.has_reliance
    wide = nn.Sequential(toy.network(), nn.ConstantPad1d((0, 8), -9.0), nn.Linear(12, 12, bias=False))
    nn.init.eye_(wide[2].weight)
    assert explain(wide, toy.loader(), layers="0.colours", progress=False).result.has_reliance


def test_a_fraction_is_a_soft_label_only_under_such_a_loss(tmp_path):
    shares = 0.15 + 0.7 * (LABELS > 3)
    module, callback, data = of_width(1, lambda m, b: nn.BCEWithLogitsLoss()(m(b[0])[:, 0], b[1]), shares)
    found = validate(tmp_path, module, callback, data).result
    with pytest.raises(ConfigurationError, match=r"0\.15, which is no class index.*> 0\.5"):
        explained(module.net, labels=shares, hierarchy=None)
    advised = explained(module.net, labels=shares, hierarchy=None, batch_fn=lambda batch: (batch[0], batch[1] > 0.5))
    tiny.assert_same_result(found, advised)


def test_a_row_of_zeros_speaks_against_every_class_and_an_unknown_one_does_not():
    labels = (torch.rand(400, 2) < 0.3).float()
    images = torch.randn(400, 3, 12, 12) + labels[:, 0, None, None, None]
    labels[:40, 0] = -1
    net = tiny.network(2)
    found, whole = (explained(net, images, labels, hierarchy=None, regions=own) for own in ("saliency", "image"))
    assert found.counts["unlabelled"] == 0
    torch.testing.assert_close(found.scores["readability"], whole.scores["readability"], atol=1e-3, rtol=0)
    assert found.score("class 1").readability_low < 0.5 < 0.95 < found.score("class 0").readability


def test_codes_that_leave_one_side_are_named_and_the_advice_works():
    signs = {"image": IMAGES, "attributes": (LABELS[:, None] > 3) * 2 - 1}
    images, masks = scenes((12, 12))
    cases = [
        (
            tiny.network(),
            signs,
            {"attributes": ["blue"]},
            "-1",
            lambda b: b | {"attributes": b["attributes"].clamp(min=0)},
        ),
        (segmenter(2), (images, 255 * masks), {"layers": "1"}, "255", lambda batch: (batch[0], batch[1] // 255)),
    ]
    for net, batch, options, code, advice in cases:
        with pytest.warns(HintWarning, match=f"nothing is scored.*{code}|{code}.*nothing is scored"):
            assert explain(net, [batch], progress=False, **options).result.scores["readability"].isnan().all()
        assert (
            explain(net, [batch], batch_fn=advice, progress=False, **options).result.scores["readability"].min() > 0.8
        )


def test_a_later_batch_with_values_that_are_no_labels_is_refused():
    labels = torch.eye(6)[LABELS]
    labels[-1, 0] = 2
    with pytest.raises(ConfigurationError, match="more than 1 in a multi-hot row"):
        explained(tiny.network(), labels=labels)
