"""Weight averaging blends buffers too, which must not bend what the bottleneck remembers."""

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.optim.swa_utils import get_ema_avg_fn, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from hint_lightning.bottleneck import ConceptBottleneck
from hint_lightning.synthetic.exact_generator import CLASSES, CONCEPTS, ExactEncoder, ExactGenerator, exact_samples
from hint_lightning.synthetic.lesions import Lesions
from tests import tiny
from tests.bottleneck.test_networks import TRAINED, build

AVERAGES = {
    "equal": {},
    "exponential": {"avg_fn": get_ema_avg_fn(0.9)},
    "slow exponential": {"multi_avg_fn": get_ema_multi_avg_fn(0.999)},
    "no buffers": {"use_buffers": False},
}


def untrained():
    return ConceptBottleneck(ExactEncoder(), ExactGenerator(), concepts=CONCEPTS, classes=CLASSES)


@pytest.mark.parametrize("kind", AVERAGES)
def test_directions_keep_the_spread_of_the_training_latents(tmp_path, kind):
    samples, model, loaded = exact_samples(64), untrained(), untrained()
    callbacks = [tiny.weight_averaging(**AVERAGES[kind]), ModelCheckpoint(tmp_path, "last")]
    trainer = tiny.trainer(tmp_path, callbacks, max_epochs=1, enable_checkpointing=True)
    trainer.fit(model, DataLoader(samples, 8), DataLoader(samples, 64))
    loaded.load_state_dict(torch.load(tmp_path / "last.ckpt")["state_dict"])
    latents = model.encode(torch.stack([sample["image"] for sample in samples])).flatten(1)
    for head in (model.head, loaded.head):
        directions = head.directions().flatten(1)
        lengths = directions.norm(dim=1)
        assert head.remembered == 64
        torch.testing.assert_close(lengths, (latents @ directions.T).std(0, correction=0) / lengths, atol=1e-4, rtol=0)


@pytest.mark.parametrize("stage", TRAINED)
def test_each_stage_changes_only_its_own_parts(tmp_path, stage):
    module, before = build(stage), build(stage).state_dict()
    tiny.trainer(tmp_path, [tiny.weight_averaging()], max_epochs=1).fit(module, DataLoader(Lesions(12), 4))
    changed = {key.split(".")[0] for key, value in module.state_dict().items() if not value.equal(before[key])}
    assert changed == TRAINED[stage]


def test_a_checkpoint_with_a_count_and_boolean_regions_loads():
    model, loaded = untrained(), untrained()
    model.head.remember(torch.randn(10, *model.latent_shape))
    state = model.state_dict() | {"head.remembered": torch.tensor(10), "generator.regions": model.generator.regions}
    del state["head.filled"]
    loaded.load_state_dict(state)
    tiny.assert_same_weights(loaded, model)
