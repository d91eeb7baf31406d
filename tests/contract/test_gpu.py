"""The contract on a GPU, with its own random generator, precisions and memory."""

import gc

import pytest
import torch

from hint_lightning import HintWarning
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ON_GPU = {"accelerator": "cuda", "deterministic": True}


@pytest.fixture(params=["highest", "high"])
def matmul_precision(request):
    torch.set_float32_matmul_precision(request.param)
    yield request.param
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_training_is_bit_identical(case, precision, matmul_precision):
    plain, generator = case.fit(precision=precision, **ON_GPU), torch.cuda.get_rng_state()
    callback = case.callback(strict=True)
    watched = case.fit(callback, precision=precision, **ON_GPU)
    tiny.assert_same_weights(plain.lightning_module, watched.lightning_module)
    assert torch.cuda.get_rng_state().equal(generator)
    assert watched.precision_plugin.state_dict() == plain.precision_plugin.state_dict()  # the GradScaler's
    assert torch.get_float32_matmul_precision() == matmul_precision
    assert torch.are_deterministic_algorithms_enabled()
    assert [bool(snapshot) for snapshot in callback.history] == [True, True]
    watched.validate(watched.lightning_module, case.loaders()[1], verbose=False)
    assert [bool(snapshot) for snapshot in callback.history] == [True] * 3


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed", "bf16-true"])
def test_inference_mode_gives_results_on_the_cpu(case, precision):
    callback = case.callback(strict=True)
    trainer = tiny.trainer(case.folder, [callback], accelerator="cuda", deterministic=False, precision=precision)
    trainer.validate(case.module(), case.loaders()[1], verbose=False)
    assert {tensor.device.type for tensor in callback.history[-1].result.to_record().tensors.values()} == {"cpu"}


def test_running_out_of_memory_leaves_the_training_as_it_is(case, monkeypatch):
    callback = case.callback()
    tiny.break_at(monkeypatch, callback, "finish", lambda ranks: torch.empty(2**42, device="cuda"))
    with pytest.warns(HintWarning, match="out of memory"):
        watched = case.fit(callback, **ON_GPU)
    tiny.assert_same_weights(case.fit(**ON_GPU).lightning_module, watched.lightning_module)


def test_nothing_stays_on_the_gpu_between_runs(case):
    case.fit(case.callback(strict=True), **ON_GPU)  # the libraries allocate their workspaces once
    held = []
    for epochs in (1, 4):
        callback = case.callback(strict=True, dirpath=case.folder / str(epochs))
        case.fit(callback, max_epochs=epochs, **ON_GPU)
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[1] <= held[0]
