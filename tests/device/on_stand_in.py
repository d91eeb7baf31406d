"""Every callback's device path, on the stand-in accelerator. test_stand_in.py runs this file."""

import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import move_data_to_device
from sklearn.tree import DecisionTreeClassifier
from torch.nn.functional import one_hot
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet50

from hint_lightning import ConceptHierarchy, HintCallback, PatternCallback, ablate, explain, name_neurons
from hint_lightning.bottleneck import differentiable_augment
from hint_lightning.core.devices import to_host
from hint_lightning.data import backlog
from hint_lightning.data.boxes import boxes_to_masks
from hint_lightning.hint import trace_circuit
from hint_lightning.synthetic.colour_words import WORDS, ColourWords, tinted_batches
from tests import kinds, tiny
from tests.bottleneck.test_sketch import train_both_stages
from tests.contract.conftest import NAMES, Case
from tests.device.chosen import DEVICE, stand_in_only, trainer_options
from tests.device.meter import meter
from tests.language.planted import colour_copier, tinted_loader
from tests.step import steps
from tests.step.test_calls import STEPS
from tests.step.test_views import MIRRORS, scenes, segmenter, sliding

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_stand_in_refuses_and_counts_as_cuda_would():
    values = torch.arange(4.0).to(DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(4)
    with pytest.raises((RuntimeError, TypeError)):
        values.numpy()
    exec("v.sum().item(); v.cpu(); v[v > 1]; v.tolist(); v * 2", {"__name__": "hint_lightning.fake", "v": values})
    assert meter.waits.total() == 4


@pytest.mark.parametrize("name", NAMES)
def test_a_callback_leaves_the_training_alone_and_finds_what_it_does_on_the_cpu(name, tmp_path):
    case = Case(name, tmp_path)
    callback, short = case.callback(strict=True), {"max_epochs": 1, "limit_train_batches": 2}
    plain = case.fit(**short, **trainer_options()).lightning_module
    trainer = case.fit(callback, logger=TensorBoardLogger(tmp_path), **short, **trainer_options())
    tiny.assert_same_weights(plain, trainer.lightning_module)
    assert meter.waits
    on_cpu = case.callback(strict=True, dirpath=tmp_path / "cpu")
    tiny.trainer(tmp_path, [on_cpu], accelerator="cpu").validate(plain, case.loaders()[1], verbose=False)
    found, expected = (own.history[-1].result.to_record().tensors for own in (callback, on_cpu))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3, equal_nan=True)


DATA = tiny.patches(120, seed=1)
ANNOTATED = TensorDataset(*DATA.tensors, DATA.boxes, boxes_to_masks(DATA.boxes[:, None], (12, 12)).float())
OPTIONS = [
    {},
    {"classifier": "logistic"},
    {"classifier": DecisionTreeClassifier(max_depth=2)},
    {"shapley": "paper"},
    {"ablation": 2},
    {"saliency": "smoothgrad", "max_images": 60, "layers": "early"},
    {"saliency": "guided_backprop", "neurons": [1, 2, 5], "layers": "early"},
]


def explained(device, batch_size, **options):
    batches = [[part.to(device) for part in batch] for batch in tiny.loader(ANNOTATED, batch_size)]
    options = {"layers": "late", "hierarchy": tiny.HIERARCHY, "permutations": 4, "progress": False, **options}
    meter.__init__()
    return explain(tiny.network().to(device), batches, **options).result


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_option_gives_the_cpus_result(options):
    found, expected = (explained(device, 40, **options) for device in (DEVICE, "cpu"))
    tiny.assert_same_result(found, expected, 1e-2)
    tiny.assert_same_ablations(found, expected)
    images = DATA.tensors[0][:4]
    maps = found.concept_maps(tiny.network().to(DEVICE), images.to(DEVICE), "dog")
    torch.testing.assert_close(maps.cpu(), expected.concept_maps(tiny.network(), images, "dog"), atol=0.02, rtol=0)
    assert found.locate(tiny.network().to(DEVICE), images.to(DEVICE), "dog").device == DEVICE


def with_boxes(batch):
    boxes = batch["attributes"].abs().repeat(1, 2)[:, None]
    boxes = torch.cat([boxes[..., :2] + 2, boxes[..., 2:] + 8], dim=2)
    return batch["image"], {"boxes": boxes, "labels": batch["label"][:, None] // 2}


@pytest.mark.parametrize(
    "options",
    [*kinds.OPTIONS.values(), {"segments": ["a", "b", "c"], "batch_fn": with_boxes}],
    ids=[*kinds.OPTIONS, "boxes"],
)
def test_each_kind_of_target_gives_the_cpus_result_and_never_waits_for_a_batch(options):
    def run(device, size):
        batches = move_data_to_device(list(tiny.loader(kinds.Labelled(60, groups=True), size)), device)
        meter.__init__()
        found = explain(tiny.network().to(device), batches, layers="late", permutations=4, progress=False, **options)
        return found.result, meter.waits

    (expected, _), (found, waits), (_, more_waits) = run("cpu", 30), run(DEVICE, 30), run(DEVICE, 10)
    tiny.assert_same_result(found, expected, 1e-2)
    assert waits == more_waits


def test_names_and_phrases_give_the_cpus_result():
    def run(device):
        batches, model = [batch.to(device) for batch in tinted_batches()], colour_copier().to(device)
        options = {"language_model": ColourWords(), "progress": False, "vocabulary": WORDS}
        result = explain(model, batches, layers="copy", phrases=["red"], names=True, permutations=4, **options).result
        return result, name_neurons(model, batches, "copy", **options)

    (found, alone), (expected, _) = run(DEVICE), run("cpu")
    tiny.assert_same_result(found, expected, 1e-2)
    for names in (found.names, alone):
        assert [name.text for name in names.values()] == [name.text for name in expected.names.values()]
    assert found.names[0].text == "red"


def test_probe_data_goes_to_the_models_device(tmp_path):
    hint = kinds.hint("segments", probe_data=(data := kinds.Labelled(seed=1)))
    module = tiny.fit(tmp_path, [hint], max_epochs=1, **trainer_options()).lightning_module
    options = {"layers": "net.late", "permutations": 4, "progress": False, **kinds.OPTIONS["segments"]}
    tiny.assert_same_result(hint.history[-1].result, explain(module.cpu(), tiny.loader(data), **options).result, 1e-2)


LANGUAGE = {"names": True, "vocabulary": WORDS}


def waits_in_validation(folder, module, callback, loader):
    """Those that the callback adds to the module's own."""
    found = []
    for callbacks in ([], [callback]):
        meter.__init__()
        trainer = tiny.trainer(folder, callbacks, inference_mode=False, **trainer_options())
        trainer.validate(module, loader, verbose=False)
        found.append(meter.waits)
    return found[1] - found[0]


@pytest.mark.parametrize("name", NAMES)
def test_no_callback_waits_for_each_batch(name, tmp_path):
    case, waits = Case(name, tmp_path), []
    module = case.fit(max_epochs=1, limit_train_batches=2, limit_val_batches=0).lightning_module
    val = case.loaders()[1]
    for size in (8, 3):
        loader = DataLoader(val.dataset, size, collate_fn=val.collate_fn)
        waits.append(waits_in_validation(tmp_path / str(size), module, case.callback(strict=True), loader))
    assert waits[0]
    assert waits[0] == waits[1]


@pytest.mark.parametrize(
    ("kind", "options"), [(HintCallback, LANGUAGE), (HintCallback, {"phrases": ["red"]}), (PatternCallback, LANGUAGE)]
)
def test_names_and_phrases_do_not_wait_for_each_batch(kind, options, tmp_path):
    data, waits = tinted_loader(96).dataset, []
    for size in (48, 8):
        callback = kind("net.copy", language_model=ColourWords(), strict=True, **options)
        loader = DataLoader(data, size)
        waits.append(waits_in_validation(tmp_path / str(size), tiny.Module(colour_copier()), callback, loader))
    assert any("language" in place for place in waits[0])
    assert waits[0] == waits[1]


def test_multi_hot_labels_give_the_cpus_result_and_do_not_wait_for_each_batch():
    images, labels = DATA.tensors[:2]
    classes = len(tiny.HIERARCHY.classes)
    multi_hot = one_hot(labels, classes) | one_hot(labels.roll(1), classes) * (labels[:, None] == 0)
    found, waits = [], []
    for device, size in (("cpu", 60), (DEVICE, 60), (DEVICE, 10)):
        batches = list(zip(images.to(device).split(size), multi_hot.to(device).split(size), strict=True))
        meter.__init__()
        found.append(explain(tiny.network().to(device), batches, layers="late", permutations=4, progress=False).result)
        waits.append(meter.waits)
    tiny.assert_same_result(found[2], found[0], 1e-2)
    assert waits[1] == waits[2]


def test_tensors_of_any_types_reach_the_host_in_one_wait():
    types = torch.bool, torch.float64, torch.int16, torch.uint8, torch.float32, torch.bfloat16, torch.long
    tensors = [torch.arange(size).to(dtype) for size in (3, 0, 1) for dtype in types]
    tensors += [torch.rand(3, 5).T, torch.tensor(2.5), torch.zeros(0, 3, dtype=torch.int32)]
    moved = [tensor.to(DEVICE) for tensor in tensors]
    torch.testing.assert_close(to_host([*moved, tensors[0]]), [*tensors, tensors[0]], rtol=0, atol=0)
    assert meter.waits.total() == 1


def test_a_backlog_hands_its_items_on_when_they_fill_it(monkeypatch):
    monkeypatch.setattr(backlog, "MOST_BYTES", 100)
    held = backlog.Backlog()
    due = [held.add({"rows": (torch.full((10,), float(n)).to(DEVICE), n)}) for n in range(4)]
    assert list(map(len, due)) == [0, 0, 3, 0]
    moved = backlog.on_host(due[2])
    assert meter.waits.total() == 1
    assert [(item["rows"][0].numpy().mean(), item["rows"][1]) for item in moved] == [(0, 0), (1, 1), (2, 2)]
    assert len(held.rest()) == 1
    assert len(held.add(torch.ones(1))) == 1  # nothing is gained by holding the CPU's tensors


def test_no_wait_depends_on_the_number_of_batches():
    waits = [explained(DEVICE, size, ablation=2) and meter.waits for size in (60, 10)]
    assert waits[0] == waits[1]


def test_circuits_and_mean_replacement_give_the_cpus_result_with_no_wait_for_each_batch():
    result, found, waits = explained("cpu", 40), [], []
    for device, size in (("cpu", 60), (DEVICE, 60), (DEVICE, 20)):
        model = tiny.network().to(device)
        batches = [[part.to(device) for part in batch] for batch in tiny.loader(DATA, size)]
        meter.__init__()
        circuit = trace_circuit(model, batches, "dog", ["early", "late"], tiny.HIERARCHY, top=3, progress=False)
        lost = ablate(model, batches, result, "dog", top=2, by="reliance", fill="mean", controls=1, progress=False)
        found.append([lost["dog"].margin_lost, *(edge.weight for edge in circuit.edges)])
        waits.append(meter.waits)
    assert len(found[0]) > 1
    assert found[2] == pytest.approx(found[0], abs=1e-6)
    assert waits[1] == waits[2]


def test_resnet_50_waits_at_most_300_times_and_multiplies_in_float32(tmp_path):
    """The first run of a callback is its worst, as it also makes the plan."""
    torch.manual_seed(0)
    data = TensorDataset(torch.rand(96, 3, 64, 64), torch.arange(96) * 10)
    hint = HintCallback(hierarchy=ConceptHierarchy.imagenet(), permutations=4, strict=True)
    torch.set_float32_matmul_precision("high")
    try:
        trainer = tiny.trainer(tmp_path, [hint], inference_mode=False, **trainer_options())
        trainer.validate(tiny.Module(resnet50()), tiny.loader(data, 48), verbose=False)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert list(hint.history[-1]) == ["net.layer2", "net.layer3", "net.layer4"]
    assert meter.waits.total() <= 300, meter.waits
    if not tiny.ON_CUDA:  # only the stand-in counts them
        assert meter.multiplications[torch.float64] < 0.05 * meter.multiplications[torch.float32]


class Busy(tiny.Module):
    """Each forward pass returns at once, and leaves the device 100 seconds of work."""

    passes = 0

    def forward(self, images):
        meter.clock += 100
        Busy.passes += torch.is_grad_enabled()
        return self.net(images)


@stand_in_only
def test_the_time_includes_the_callbacks_share_of_the_queue_and_not_the_users(tmp_path):
    hint = tiny.hint(strict=True)
    trainer = tiny.trainer(tmp_path, [hint], inference_mode=False, **trainer_options())
    trainer.validate(Busy(), tiny.loader(), verbose=False)
    assert Busy.passes < meter.clock / 100
    assert hint.history[-1].stamp.seconds // 100 == Busy.passes


def test_the_sketch_networks_and_the_augmentations_stay_on_the_device(tmp_path):
    model = train_both_stages(tmp_path, 1, limit_train_batches=1, **trainer_options()).to(DEVICE)
    images = torch.rand(4, 3, 32, 32)
    model.encoder.calibrate(images)
    assert model.ground(differentiable_augment(images.to(DEVICE)), "red").masks.device.type == DEVICE.type


@pytest.mark.parametrize("step", ["side by side", "in another order"])
def test_a_steps_rows_are_matched_on_the_device(tmp_path, step):
    found = []
    for folder, options in {"host": {}, "device": trainer_options()}.items():
        module = steps.Forwarding((MIRRORS | STEPS)[step])
        found.append(steps.validate(tmp_path / folder, module, **options).result)
    tiny.assert_same_result(*found, 1e-2)


def test_windows_are_found_on_the_device(tmp_path):
    found, data, net = [], TensorDataset(*scenes((16, 12))), segmenter(2)
    for folder, options in {"host": {}, "device": trainer_options()}.items():
        callback = HintCallback("net.1", strict=True)
        found.append(steps.validate(tmp_path / folder, steps.Stepping(sliding, net=net), callback, data, 4, **options))
    tiny.assert_same_result(*(snapshot.result for snapshot in found), 1e-2)
