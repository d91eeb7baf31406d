"""What counts as a model's inputs, as its logits and as labels."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from hint_lightning import ConfigurationError, HintCallback, HintWarning, ablate
from hint_lightning.causal import explain_causes
from tests import tiny
from tests.hint.test_models import Apply, run

pytestmark = pytest.mark.filterwarnings("ignore:These concepts", "ignore:The (autoencoded|causal|network)")
IMAGES, LABELS = tiny.patches(seed=1).tensors
POOL = nn.AdaptiveAvgPool2d(1)
CAUSAL = {"n_concepts": 2, "steps": 2, "trials": 64, "progress": False}


@pytest.fixture(scope="module")
def expected():
    return run(tiny.network(), layers="late", ablation=2)


def numbers(fields):
    return {name: value for name, value in fields.items() if not isinstance(value, str)}


class Returning(nn.Module):
    """`tiny.network`, returning ``form(self, features, logits)``."""

    def __init__(self, form):
        super().__init__()
        self.net, self.wide, self.form = tiny.network().eval(), nn.Linear(12, 20), form

    def forward(self, images):
        features = self.net.head[:3](self.net[:2](images))
        return self.form(self, features, self.net.head[3](features))


OUTPUTS = {
    "softmax": lambda m, f, y: y.softmax(1),
    "log-softmax": lambda m, f, y: functional.log_softmax(y, dim=1),
    "exp of it": lambda m, f, y: y.log_softmax(1).exp(),
    "sigmoid": lambda m, f, y: torch.sigmoid(y),
    "sigmoid in place": lambda m, f, y: y.sigmoid_(),
    "in a dict": lambda m, f, y: {"scores": nn.Softmax(1)(y)},
    "features first": lambda m, f, y: (f, y),
    "features last": lambda m, f, y: (y, f),
    "unit features last": lambda m, f, y: (y, functional.normalize(f)),
    "features, probabilities": lambda m, f, y: (f, y.softmax(1)),
    "loss and metadata": lambda m, f, y: (y.sum(), torch.ones(len(y), dtype=torch.long), y),
    "a sigmoid by hand": lambda m, f, y: 1 / (1 + torch.exp(-y)),
    "a sigmoid from tanh": lambda m, f, y: (1 + (y / 2).tanh()) / 2,
    "a softmax by hand": lambda m, f, y: y.exp() / y.exp().sum(1, keepdim=True),
    "a log-softmax by hand": lambda m, f, y: y - y.logsumexp(1, keepdim=True),
    "a gate on the way": lambda m, f, y: y + 0 * y.sigmoid(),
}


@pytest.mark.parametrize("form", OUTPUTS)
@pytest.mark.parametrize("classes", [None, 6])
def test_the_true_logits_are_found_without_a_word(form, classes):
    model = Returning(OUTPUTS[form])
    head, logits = tiny.head_of(model, IMAGES, classes)
    torch.testing.assert_close(logits(IMAGES), model.net(IMAGES))
    assert (head.outputs, head.notes) == (6, ())


@pytest.mark.parametrize("form", ["log-softmax", "sigmoid", "features, probabilities"])
def test_scores_ablations_and_causal_effects_are_those_of_the_logits(form, expected):
    model = Returning(OUTPUTS[form])
    found = run(model, layers="net.late", ablation=2).result
    tiny.assert_same_result(found, expected.result)
    tiny.assert_same_ablations(found, expected.result)
    pairs = (model, found), (model.net, expected.result)
    one, other = (vars(ablate(m, [(IMAGES, LABELS)], r, "dog", top=2, progress=False)["dog"]) for m, r in pairs)
    torch.testing.assert_close(numbers(one), numbers(other))
    one, other = (
        explain_causes(m, [(IMAGES, LABELS)], layers=r.layer, **CAUSAL).intervene(m, IMAGES) for m, r in pairs
    )
    torch.testing.assert_close(one, other)


def test_a_softmax_is_seen_on_broken_images_too():
    model = Returning(OUTPUTS["softmax"])
    _, logits = tiny.head_of(model, IMAGES * torch.nan, 6)
    torch.testing.assert_close(logits(IMAGES), model.net(IMAGES))


def test_outputs_that_cannot_be_known_are_refused_or_named():
    def head(form, classes=None):
        return tiny.head_of(Returning(form), IMAGES, classes)[0]

    with pytest.raises(ConfigurationError, match=r"20 and 6 wide.*logits_fn"):
        head(lambda m, f, y: (m.wide(f), y))
    assert head(lambda m, f, y: (m.wide(f), y), 6).outputs == 6
    with pytest.raises(ConfigurationError, match="6 and 20 wide"):
        head(lambda m, f, y: (y, m.wide(f)))
    with pytest.raises(ConfigurationError, match="an embedding of length 1"):
        head(lambda m, f, y: functional.normalize(m.wide(f)), 6)
    with pytest.raises(ConfigurationError, match="may be an embedding"):
        head(lambda m, f, y: f, 6)
    with pytest.raises(ConfigurationError, match="may be an embedding"):
        tiny.head_of(tiny.network()[:2].append(POOL), IMAGES)
    assert tiny.head_of(nn.Sequential(nn.Conv2d(3, 6, 1), nn.ReLU(), POOL), IMAGES)[0].notes == ()
    ensemble = Returning(lambda m, f, y: (y.softmax(1) + (2 * y).softmax(1)) / 2)
    found, logits = tiny.head_of(ensemble, IMAGES, 6)
    assert "probabilities whose logits cannot be reached" in found.notes[0]
    torch.testing.assert_close(logits(IMAGES).softmax(1), ensemble(IMAGES))


class Keyed(tiny.Module):
    """Its images come multiplied by a key of their own, so any other image's key gives another result."""

    def forward(self, images, keys):
        return self.net(images / keys[:, :, None, None])

    def validation_step(self, batch, index):
        return functional.cross_entropy(self(*batch[:2]), batch[2])

    training_step = validation_step


KEYS = 2.0 ** torch.randint(-3, 4, (len(IMAGES), 3), generator=torch.Generator().manual_seed(0))
KEYED = TensorDataset(IMAGES * KEYS[:, :, None, None], KEYS, LABELS)


def both_inputs(batch):
    return (batch[0], batch[1]), batch[2]


@pytest.mark.parametrize("logits_fn", [None, lambda model, inputs: model(*inputs)])
def test_each_image_gets_its_own_second_input(logits_fn, expected):
    model, right = Keyed(), expected.result
    options = {"batch_fn": both_inputs, "logits_fn": logits_fn}
    found = run(model, list(tiny.loader(KEYED, 7)), layers="net.late", ablation=2, **options).result
    tiny.assert_same_result(found, right)
    tiny.assert_same_ablations(found, right)
    maps = found.concept_maps(model, KEYED.tensors[:2], "dog")
    placed_alike = replace(right, layout=found.layout)  # the keys move the measured geometry by a part of a pixel
    torch.testing.assert_close(maps, placed_alike.concept_maps(model.net, IMAGES, "dog"), atol=1e-3, rtol=0)
    one = ablate(model, tiny.loader(KEYED), found, "dog", top=2, progress=False, **options)["dog"]
    other = ablate(model.net, tiny.loader(), right, "dog", top=2, progress=False)["dog"]
    torch.testing.assert_close(numbers(vars(one)), numbers(vars(other)))
    with pytest.raises(ConfigurationError, match="only HINT takes more than one"):
        explain_causes(model, tiny.loader(KEYED), **options, **CAUSAL)


@pytest.mark.parametrize("sanity", [0, 2])
def test_the_callback_takes_a_second_input(sanity, tmp_path):
    hint, model = tiny.hint(batch_fn=both_inputs, strict=True), Keyed()
    trainer = tiny.trainer(tmp_path, [hint], max_epochs=1, num_sanity_val_steps=sanity)
    trainer.fit(model, tiny.loader(KEYED), tiny.loader(KEYED))
    tiny.assert_same_result(hint.history[-1].result, run(model.net, layers="late", permutations=4).result)


@pytest.mark.parametrize("metadata", [KEYS.repeat(1, 2) - 0.3, KEYS[:, 0] / 3, KEYS])
def test_metadata_is_not_taken_for_labels(metadata):
    with pytest.raises(ConfigurationError, match="batch_fn"):
        run(tiny.network(), [(IMAGES, metadata, LABELS)], layers="late")


def test_a_second_column_of_labels_is_refused_and_an_index_is_not(expected):
    with pytest.raises(ConfigurationError, match=r"Both batch\[1\] and batch\[2\]"):
        run(tiny.network(), [(IMAGES, LABELS % 2, LABELS)], layers="late")
    numbered = tiny.loader(TensorDataset(IMAGES, LABELS, torch.arange(len(LABELS))), 4)
    assert run(tiny.network(), numbered, layers="late").stamp.notes == expected.stamp.notes


@pytest.mark.parametrize(
    ("mark", "dtype"), [(255, torch.uint8), (-100, torch.long), (65535, torch.int), (999, torch.float)]
)
def test_marked_labels_are_ignored_and_counted(mark, dtype):
    marked = torch.isin(torch.arange(len(LABELS)), torch.tensor([0, 1, 40, 72]))
    labels = LABELS.masked_fill(marked, mark).to(dtype)
    batches, model = tiny.loader(TensorDataset(IMAGES, labels)), tiny.network()
    with pytest.warns(HintWarning, match="4 of 73 images have no label"):
        found = run(model, batches, layers="late").result
    with pytest.warns(HintWarning, match="4 of 73 images have no label"):
        tiny.assert_same_result(found, run(model, [(IMAGES, LABELS.masked_fill(marked, -1))], layers="late").result)
    with pytest.warns(HintWarning, match="4 of 73 images have no label"):
        assert ablate(model, batches, found, "dog", progress=False)["dog"].images == (LABELS[~marked] < 2).sum()
    with pytest.warns(HintWarning, match="4 of 73 images have no label"):
        explain_causes(model, batches, **CAUSAL)


def test_a_mark_is_a_class_or_a_mistake_where_the_head_is_that_wide():
    labels = LABELS.masked_fill(LABELS == 0, 255)
    options = {"layers": "late", "hierarchy": None, "concepts": ["class 1"]}
    assert run(tiny.network(256), [(IMAGES, labels)], **options).result.counts["unlabelled"] == 0
    with pytest.raises(ConfigurationError, match=r"Label 255 is out of range.*count from 1"):
        run(tiny.network(255), [(IMAGES, labels)], **options)


class Changing(tiny.Module):
    """Before its second epoch it gains two classes, or its data set renames them."""

    def __init__(self, data, change):
        super().__init__(tiny.network(4 if change == "grows" else 6))
        self.data, self.change = data, change

    def on_train_epoch_start(self):
        if self.current_epoch == 1 and self.change == "grows":
            self.net.head[3] = nn.Linear(12, 6).to(self.device)
            self.data.tensors[1].copy_(LABELS)
        if self.current_epoch == 1 and self.change == "renames":
            self.data.classes = list("abcdef")

    def validation_step(self, batch, index):
        return functional.cross_entropy(self(batch[0]), batch[1], ignore_index=255)

    training_step = validation_step


@pytest.mark.parametrize("change", ["grows", "renames", None])
@pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
def test_other_classes_get_a_new_plan_and_a_word(change, tmp_path):
    data = TensorDataset(IMAGES, (LABELS % 4).masked_fill(torch.arange(len(LABELS)) == 0, 255))
    hint, model = HintCallback("net.late", permutations=1, strict=True), Changing(data, change)
    tiny.trainer(tmp_path, [hint]).fit(model, tiny.loader(data), tiny.loader(data))
    first, last = hint.history
    assert any("1 of 73 images have no label" in note for note in first.stamp.notes)
    assert len(first.result.concepts) == (4 if change == "grows" else 6)
    assert last.result.concepts == (list("abcdef") if change == "renames" else [f"class {k}" for k in range(6)])
    assert any("The classes changed" in note for note in last.stamp.notes) == bool(change)
    assert len(hint.history.curves("net.late").stamps) == (1 if change else 2)
    alone = run(model.net, tiny.loader(data), layers="late", hierarchy=None, regions="saliency")
    tiny.assert_same_result(last.result, alone.result)


class Blocked(nn.Module):
    def __init__(self, way):
        super().__init__()
        net = tiny.network().eval()
        self.body, self.head, self.way = net[:2], net.head, way

    def forward(self, images):
        with torch.inference_mode(self.way == "inference_mode"):
            features = self.body(images)
        return self.head(features.detach() if self.way == "detach" else features.clone())


@pytest.mark.parametrize("cause", ["detach", "inference_mode", "TorchScript"])
@pytest.mark.parametrize("layers", [None, "body"])
@pytest.mark.parametrize("method", [run, explain_causes])
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_blocked_backbone_is_named_as_the_cause(cause, layers, method):
    model = Blocked(cause)
    if cause == "TorchScript":
        model.body, model.head = torch.jit.script(model.body), Apply(lambda z: z.mean((2, 3))[:, :6])
    options = {"regions": "saliency"} if method is run else {}
    with pytest.raises(ConfigurationError, match=cause) as caught:
        method(model, tiny.loader(), layers=layers, **options)
    assert "Name one" not in str(caught.value)


@pytest.mark.parametrize("cause", ["detach", "inference_mode"])
def test_by_default_a_blocked_backbone_is_read_without_gradients(cause):
    with pytest.warns(UserWarning, match=f"not measured.*{cause}"):
        found = run(Blocked(cause), layers="body").result
    assert not found.has_reliance
    tiny.assert_same_result(found, run(tiny.network(), layers="late", regions="image").result)
