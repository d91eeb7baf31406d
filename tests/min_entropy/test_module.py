import copy

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader
from torchvision.models import resnet18
from torchvision.ops import box_iou, roi_align

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.min_entropy import MinEntropyClassifier, RegionExplanation, RegionHead, collate_regions
from hint_lightning.min_entropy.findings import Measured
from hint_lightning.synthetic.scenes import PatternScenes
from tests import tiny

IMAGES = torch.stack([scene["image"] for scene in PatternScenes(3)])
DESIGNS = [{}, {"bins": 2, "hidden": [8, 6], "linkage": "any"}, {"context": None, "extent": 0, "local_weight": 0}]


def loss_of(model, batch):
    model.log_dict = lambda *args, **kwargs: None
    return model.training_step(batch, 0)


@pytest.mark.parametrize("options", DESIGNS)
def test_contributions_sum_to_the_class_probability(build, random_boxes, options):
    model, proposals = build(**options).eval(), [random_boxes(count) for count in (40, 1, 15)]
    probabilities = model(IMAGES, proposals).sigmoid()
    for label, name in enumerate(model.classes):
        for image, explanation in enumerate(model.explain(IMAGES, name, proposals=proposals)):
            assert explanation.contributions.sum().item() == pytest.approx(explanation.score, rel=1e-12)
            assert explanation.score == pytest.approx(probabilities[image, label].item(), rel=1e-6)
            assert explanation.sizes.sum() == len(proposals[image])
            assert (explanation.shares.diff() <= 0).all()
    q = model.regions(IMAGES, proposals).log_contributions.exp()
    torch.testing.assert_close(q.sum(1), probabilities)


def test_the_head_matches_the_formulas_written_out(random_boxes):
    torch.manual_seed(0)
    head, maps, boxes = RegionHead(5, 2, localizers=1), 3 * torch.randn(1, 5, 12, 12), random_boxes(1, 20)
    nn.init.normal_(head.class_bias), nn.init.normal_(head.localization_bias)
    scores, own = head(maps, boxes, (48, 48)), boxes[0]
    centres, sides = (own[:, :2] + own[:, 2:]) / 2, own[:, 2:] - own[:, :2]
    larger = torch.cat([centres - 0.75 * sides, centres + 0.75 * sides], 1)
    inside, around = (roi_align(maps, [rois], 1, 0.25, aligned=True).flatten(1) for rois in (own, larger))
    contrast = (inside - around) * (sides.prod(1, keepdim=True) / 48**2 / 0.16) ** 0.75
    what, from_inside, where, from_contrast = head.score.weight.T.split([2, 3, 2, 3], 1)
    f = (inside @ from_inside + contrast @ from_contrast + head.localization_bias).softmax(1)[:, :2]
    weight = 0.5 + 0.5 * f.amax(1, keepdim=True)
    members = [scores.cliques[0] == leader for leader in scores.cliques.unique()]
    classes = torch.stack([((weight * inside) @ what + head.class_bias)[m].mean(0) for m in members]).exp()
    regions = torch.stack([((weight * contrast) @ where)[m].mean(0) for m in members])
    q = classes / (1 + classes.sum(1, keepdim=True)) * regions.softmax(0)
    assert len(members) < 20
    torch.testing.assert_close(scores.localized()[0], f)
    torch.testing.assert_close(scores.logits[0].sigmoid(), q.sum(0))
    torch.testing.assert_close(scores.global_entropy()[0], -(q / q.sum(0)).amax(0).log())


@pytest.mark.parametrize("images", [IMAGES, torch.zeros_like(IMAGES)], ids=["scenes", "every score tied"])
def test_the_order_of_boxes_makes_no_difference(build, random_boxes, images):
    model, boxes = build(clique_boxes=20).eval(), random_boxes(3, 40)
    shuffled = torch.cat([boxes, boxes[:, :5]], 1)[:, torch.randperm(45)]
    for one, other in zip(*(model.explain(images, proposals=given) for given in (boxes, shuffled)), strict=True):
        assert torch.equal(one.boxes, other.boxes)
        assert torch.equal(one.contributions, other.contributions)
    batch = {"image": images, "label": torch.tensor([0, 1, 2])}
    assert loss_of(model, batch | {"proposals": boxes}) == loss_of(model, batch | {"proposals": shuffled})


@pytest.mark.parametrize("options", DESIGNS)
def test_a_batch_is_its_images_one_by_one(build, random_boxes, options):
    model, proposals = build(**options).eval(), [random_boxes(40), torch.empty(0, 4), random_boxes(7)]
    batch = {"image": IMAGES, "label": torch.tensor([[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]), "proposals": proposals}
    alone = [loss_of(model, {key: value[i : i + 1] for key, value in batch.items()}) for i in range(3)]
    together = loss_of(model, batch)
    torch.testing.assert_close(together, torch.stack(alone).mean())
    together.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_a_negative_label_skips_its_image(build):
    model = build().eval()
    skipping = loss_of(model, (IMAGES, torch.tensor([2, -100, -1])))
    torch.testing.assert_close(skipping, loss_of(model, (IMAGES[:1], torch.tensor([2]))))
    nothing = loss_of(model, (IMAGES, torch.tensor([-1, -1, -1])))
    nothing.backward()
    assert nothing == 0
    assert not model.head.score.weight.grad.any()


def test_no_gradient_flows_back_through_the_recurrence(build):
    model = build()
    model(IMAGES).sum().backward()
    assert model.head.localization_bias.grad is None


@pytest.mark.parametrize(("share", "count"), [(0.1, 1), (0.5, 1), (0.51, 2), (0.75, 2), (0.8, 3), (1, 4)])
def test_fewest_regions(share, count):
    shares = torch.tensor([0.5, 0.25, 0.125, 0.125])
    assert len(RegionExplanation(0, 0.4, torch.zeros(4, 4), shares, torch.ones(4)).fewest(share)) == count


def test_detections_are_ranked_and_suppressed(build):
    for found in build().detect(IMAGES):
        same_class = found["labels"][:, None] == found["labels"]
        assert (box_iou(found["boxes"], found["boxes"]) * same_class).triu(1).max() <= 0.3
        assert (found["scores"].diff() <= 0).all()


def test_explaining_leaves_a_training_model_as_it_was(build):
    model = build()
    before = copy.deepcopy(model.state_dict())
    assert [e.label for e in model.explain(IMAGES)] == copy.deepcopy(model).eval()(IMAGES).argmax(1).tolist()
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_proposals_are_found_once_over_epochs(build, trainer):
    seen = []
    model = build(proposals=lambda image: seen.append(1) or torch.tensor([[0, 0, 20, 20], [9, 9, 40, 40]]))
    trainer(max_epochs=3).fit(model, DataLoader(PatternScenes(6), 4, shuffle=True))
    assert len(seen) == 6


def test_a_frozen_backbone_keeps_its_weights_and_statistics(build, trainer):
    model = build(backbone_learning_rate=0).train()
    backbone, head = copy.deepcopy(model.backbone.state_dict()), model.head.score.weight.clone()
    trainer().fit(model, DataLoader(PatternScenes(8), 4))
    torch.testing.assert_close(model.backbone.state_dict(), backbone, rtol=0, atol=0)
    assert not torch.equal(model.head.score.weight, head)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
@pytest.mark.parametrize("options", DESIGNS[:2])
def test_other_precisions_give_nearly_the_same_loss(build, trainer, precision, options):
    loader, losses = DataLoader(PatternScenes(4, multilabel=True), 4, collate_fn=collate_regions), []
    for own in (trainer(precision=precision), trainer()):
        own.fit(build(**options), loader)
        losses.append(own.callback_metrics["train/loss"].item())
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


@pytest.mark.parametrize("options", [*DESIGNS, {"extent": np.float64(0.2), "recurrence": 1, "clique_overlap": 0.3}])
def test_a_checkpoint_brings_its_options_and_predicts_the_same(build, trainer, tmp_path, options):
    model, own, loader = build(**options), trainer(), DataLoader(PatternScenes(3), 3)
    own.fit(model, loader)
    own.save_checkpoint(tmp_path / "last.ckpt")
    parts = {"backbone": build().backbone, "proposals": model.proposals}
    loaded = MinEntropyClassifier.load_from_checkpoint(tmp_path / "last.ckpt", **parts)
    assert loaded.classes == model.classes
    torch.testing.assert_close(own.predict(loaded, loader)[0], model.eval()(IMAGES).sigmoid())


def test_no_tensor_is_made_without_a_device(build):
    model, batch = build().eval(), (IMAGES, torch.tensor([0, 1, 2]))

    def outcome():
        row, scores = np.array([1]), model.observe(IMAGES[1:2])
        (finding,) = Measured.of(model.read(batch), scores, row, np.arange(3), row, share=0.8).findings()
        return loss_of(model, batch), finding.measures["global_entropy"], finding.drawn[1].score

    expected = outcome()
    with torch.device("meta"):
        assert outcome() == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu(build):
    model, labels = build().double().eval(), torch.tensor([0, 1, 2])
    expected = loss_of(model, (IMAGES.double(), labels)).item()
    assert loss_of(model.cuda(), (IMAGES.double().cuda(), labels.cuda())).item() == pytest.approx(expected, rel=1e-4)


def test_channels_are_found_and_a_whole_classifier_is_refused():
    net = resnet18()
    assert MinEntropyClassifier(nn.Sequential(*list(net.children())[:6]), 3).head.channels == 128
    with pytest.raises(ConfigurationError, match=r"got shape \(1, 1000\). Remove its pooling"):
        MinEntropyClassifier(net, 3)
    with pytest.raises(ConfigurationError, match="Pass channels="):
        MinEntropyClassifier(nn.Conv2d(1, 4, 3), 3)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"classes": 0},
            {"classes": "dog"},
            {"classes": []},
            {"learning_rate": -1},
            {"context": 1},
            {"recurrence": 2},
        ),
        *({"linkage": "all"}, {"clique_overlap": 0}, {"hidden": 64}, {"proposals": "grid"}),
        *({"proposals": PatternScenes}, {"learning_rate": 0, "backbone_learning_rate": 0}),
    ],
)
def test_bad_options_are_named(build, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        build(**options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: loss_of(model, (IMAGES, torch.tensor([0, 1, 4]))), "Label 4 is out of range"),
        (lambda model: loss_of(model, (IMAGES, torch.ones(3, 5))), "multi-hot over the 4 classes"),
        (lambda model: model(IMAGES, [torch.zeros(1, 4)]), "3 images, but proposals for 1"),
        (lambda model: model.explain(IMAGES[0]), "images must have shape"),
        (lambda model: model.explain(IMAGES, "dot"), "Nearest names: 'dots'"),
        (lambda model: model.explain(IMAGES, 4), "Unknown class 4"),
        (lambda model: model.explain(IMAGES)[0].fewest(80), r"share must lie in \(0, 1\]"),
    ],
)
def test_bad_input_is_refused(build, call, message):
    with pytest.raises(ConfigurationError, match=message):
        call(build())


def test_weight_averaging_gives_the_mean_of_the_steps(build, trainer):
    model, seen = build(), []
    note = LambdaCallback(on_train_batch_end=lambda *_: seen.append(parameters_to_vector(model.parameters()).detach()))
    trainer(note, tiny.weight_averaging()).fit(model, DataLoader(PatternScenes(12), 4))
    torch.testing.assert_close(parameters_to_vector(model.parameters()), torch.stack(seen).mean(0))
