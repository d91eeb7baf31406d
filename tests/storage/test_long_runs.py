"""A long run stores most snapshots light, and loses no score and no verdict by it."""

import hashlib
from contextlib import nullcontext

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn

from hint_lightning import ConfigurationError, History, LayerResult, explain, load_history
from hint_lightning.storage import history as storing
from hint_lightning.storage.snapshot import Record, Snapshot, Stamp
from hint_lightning.storage.store import Series, encode_snapshot, read_snapshot
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore")
VAL = tiny.loader(tiny.patches(120, seed=1), 60)


@pytest.fixture(scope="module")
def wide():
    """A layer of 300 neurons that is blind, and the same layer seeing."""
    torch.manual_seed(0)
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(300, 6))
    model = nn.Sequential(nn.Sequential(nn.Conv2d(3, 300, 3, 3), nn.ReLU()), head)
    options = {"layers": "0", "hierarchy": tiny.HIERARCHY, "permutations": 4, "progress": False}
    seeing = explain(model, VAL, **options).result
    model[0].register_forward_pre_hook(lambda _, inputs: (1e3 * inputs[0]).sin())
    return explain(model, VAL, **options).result, seeing


def stored(folder, results):
    history = History()
    history.move_to(Series(folder, "hint"))
    for epoch, result in enumerate(results):
        history.append(Snapshot({"0": result}, Stamp(epoch, epoch + 1, "fit")))
    history.store_last_in_full()
    return load_history(folder)


def which_are_full(history):
    return [index for index, snapshot in enumerate(history) if snapshot and snapshot.result.crops is not None]


def test_the_first_thirty_and_the_last_are_full(tmp_path):
    result = explain(tiny.network(), VAL, layers="late", neurons=[0, 1], permutations=4, progress=False).result
    assert which_are_full(stored(tmp_path, [result] * 34)) == [*range(30), 33]


@pytest.mark.parametrize("is_light", [False, True])
def test_compression_gives_every_bit_back(tmp_path, is_light):
    any_bits = torch.randint(-(2**31), 2**31, (300, 301), dtype=torch.int32).view(torch.float32)
    tensors = {"any": any_bits, "usual": torch.randn(2**17), "odd": torch.arange(7, dtype=torch.uint8)}
    content = encode_snapshot(Snapshot({}, shared=Record({}, tensors)), is_light=is_light)
    (tmp_path / "file").write_bytes(content)
    found = read_snapshot(tmp_path / "file", LayerResult).shared.tensors
    assert {key: tensor.dtype for key, tensor in found.items()} == {key: own.dtype for key, own in tensors.items()}
    assert all(found[key].view(torch.uint8).equal(tensor.view(torch.uint8)) for key, tensor in tensors.items())
    assert len(content) < 0.95 * sum(tensor.nbytes for tensor in tensors.values())


def test_curves_unpack_one_snapshot_and_are_those_of_files_without_digests(tmp_path, monkeypatch, wide):
    monkeypatch.setattr(storing, "FIRST_IN_FULL", 3)
    history = stored(tmp_path / "with", [*wide] * 4)
    with monkeypatch.context() as patch:
        patch.delattr(History, "_digests_to_store")
        expected = stored(tmp_path / "without", [*wide] * 4)
    unpacked = []
    monkeypatch.setattr(storing, "read_snapshot", lambda *given: unpacked.append(given) or read_snapshot(*given))
    table = history.to_dataframe()
    assert len(unpacked) == 1
    assert table.equals(expected.to_dataframe())
    assert len(unpacked) == 1 + 8
    assert history.curves("0").top.equal(expected.curves("0").top)


def test_digests_of_other_concepts_get_their_own_names(tmp_path, wide):
    options = {"layers": "late", "hierarchy": tiny.HIERARCHY, "permutations": 4, "progress": False}
    birds = explain(tiny.network(), VAL, concepts=["owl", "robin"], **options).result
    table = stored(tmp_path, [wide[1], birds] * 3).to_dataframe()
    for index, result in enumerate([wide[1], birds] * 3):
        assert table.query(f"snapshot == {index}")["concept"].tolist() == list(result.concepts)


def test_scores_and_verdicts_are_those_of_a_run_stored_in_full(tmp_path, monkeypatch, wide):
    blind, seeing = wide
    results = [blind, blind, blind, seeing, seeing, seeing, blind, blind, blind]
    full = stored(tmp_path / "full", results)
    monkeypatch.setattr(storing, "FIRST_IN_FULL", 1)
    light = stored(tmp_path / "light", results)
    assert which_are_full(light) == [0, 8]
    assert light.to_dataframe().equals(full.to_dataframe())
    assert {"emerged", "lost"} <= {event.kind for event in light.events("0")}
    for verdicts in (History.events, History.onsets, History.order, History.emergence):
        assert repr(verdicts(light, "0")) == repr(verdicts(full, "0"))
    assert repr(light.changes("0", 2, 4)) == repr(full.changes("0", 2, 4))
    assert light.paths[4].stat().st_size < full.paths[4].stat().st_size / 10


def test_a_wide_layers_top_neurons_stay_exact_and_the_others_close(wide):
    full = wide[1]
    light = full.lightened()
    for concept in full.concepts:
        for by in ("shapley", "reliance"):
            top = full.top_neurons(concept, 32, by)
            assert light.top_neurons(concept, 32, by) == top
            assert getattr(light, by)[top, full.column(concept)].equal(getattr(full, by)[top, full.column(concept)])
    assert light.signs.equal(full.signs)
    assert not light.shapley.equal(full.shapley)
    torch.testing.assert_close((light.shapley, light.reliance), (full.shapley, full.reliance), rtol=2**-6, atol=0)
    torch.testing.assert_close(light.subset_error, full.subset_error, rtol=2**-3, atol=0)
    with pytest.raises(ConfigurationError, match="light snapshot"):
        light.refit("dog")


def test_a_narrow_layer_keeps_its_matrices_and_its_maps():
    model = tiny.network()
    full = explain(model, VAL, layers="late", hierarchy=tiny.HIERARCHY, permutations=4, progress=False).result
    light = full.lightened()
    images = VAL.dataset[:4][0]
    tiny.assert_same_result(light, full, 0)
    assert light.concept_maps(model, images, "dog").equal(full.concept_maps(model, images, "dog"))
    with pytest.raises(ConfigurationError, match="light snapshot"):
        light.refit("dog", top=2)


@pytest.mark.parametrize("ending", ["last epoch", "early stop", "error"])
def test_however_training_ends_its_last_snapshot_is_full_and_no_file_changes(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(storing, "FIRST_IN_FULL", 1)
    digests = {}

    def look(trainer, module):
        for path in tmp_path.rglob("*.safetensors"):
            digest = hashlib.sha256(path.read_bytes()).digest()
            assert digests.setdefault(path, digest) == digest
        assert all(path.exists() for path in digests)

    def end_epoch(trainer, module):
        look(trainer, module)
        if trainer.current_epoch == 2:
            trainer.save_checkpoint(tmp_path / "third.ckpt")
            trainer.should_stop = ending == "early stop"
            if ending == "error":
                raise FloatingPointError

    options = {"limit_train_batches": 1, "val": tiny.loader(tiny.patches(24), 24)}
    callbacks = [tiny.hint(strict=True), LambdaCallback(on_train_epoch_end=end_epoch)]
    with pytest.raises(FloatingPointError) if ending == "error" else nullcontext():
        tiny.fit(tmp_path, callbacks, max_epochs=3 if ending == "last epoch" else 9, **options)
    assert which_are_full(load_history(tmp_path)) == [0, 2]
    tiny.fit(tmp_path, [tiny.hint(strict=True)], ckpt_path=tmp_path / "third.ckpt", max_epochs=5, **options)
    look(None, None)
    assert which_are_full(load_history(tmp_path)) == [0, 2, 4]
    assert len(load_history(tmp_path)) == 5
