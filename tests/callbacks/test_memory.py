"""Live tensors are counted, since a process's size also follows its allocator's moods."""

import gc
import warnings

import lightning.pytorch as pl
import psutil
import pytest
import torch

from tests import tiny


def tensor_bytes():
    gc.collect()
    with warnings.catch_warnings(action="ignore"):
        storages = [value.untyped_storage() for value in gc.get_objects() if type(value) is torch.Tensor]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize(
    "epochs", [pytest.param(30, marks=pytest.mark.slow), pytest.param(100, marks=pytest.mark.release)]
)
def test_memory_is_flat_over_the_epochs(tmp_path, epochs):
    sizes = []

    def measure(trainer, module):
        if trainer.current_epoch in (epochs // 5 - 1, epochs - 1):
            hint.teardown(trainer, module, "fit")  # up to four snapshots may be waiting for their pictures
            sizes.append((tensor_bytes(), psutil.Process().memory_info().rss))

    hint, logger = tiny.hint(layers=["net.early", "net.late"], strict=True), pl.loggers.TensorBoardLogger(tmp_path)
    meter = pl.callbacks.LambdaCallback(on_train_epoch_end=measure)
    module = tiny.fit(tmp_path, [hint, meter], max_epochs=epochs, logger=logger).lightning_module
    (tensors, process), (tensors_later, process_later) = sizes
    assert (tensors_later - tensors) / (0.8 * epochs) < 4000  # the curves of two layers; one snapshot is 70 kB
    assert process_later - process < 20e6
    assert len(hint.history) == epochs
    assert hint.history[3].result.shapley.isfinite().all()
    assert tiny.hooks_on(module) == 0


@pytest.mark.slow
def test_memory_is_flat_in_the_number_of_images(tmp_path):
    def held(images):
        data, sizes = tiny.patches(images), []

        def measure(trainer, module, outputs, batch, index):
            if index in (0, images // 512 - 1):
                sizes.append(tensor_bytes())

        callbacks = [pl.callbacks.LambdaCallback(on_validation_batch_end=measure), tiny.hint(max_images=None)]
        tiny.trainer(tmp_path / str(images), callbacks).validate(tiny.Module(), tiny.loader(data, 512), verbose=False)
        return sizes[1] - sizes[0]

    assert held(81920) < 1.3 * held(8192)
