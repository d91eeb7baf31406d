"""anomalib's models in its own Engine, on image files that its own data module reads."""

import pytest
import torch
from torchvision.utils import save_image

from tests import tiny
from tests.frameworks import compare
from tests.frameworks.scenes import scenes

pytestmark = pytest.mark.release

MODELS = {
    "Padim": {"backbone": "test_resnet", "pre_trained": False, "n_features": 8},
    "Patchcore": {"backbone": "test_resnet", "pre_trained": False},
    "Fastflow": {"backbone": "resnet18", "pre_trained": False, "flow_steps": 1},
}
# A memory bank is empty before training, so the untrained model cannot be run.
ALLOWED = {"Padim": "baseline", "Patchcore": "baseline", "Fastflow": "do not come from a linear layer"}


def _write_images(folder):
    for name in ("train", "good", "bad", "masks"):
        (folder / name).mkdir()
    for number, scene in enumerate(scenes(32, seed=2)):
        if scene.label:
            save_image(scene.image, folder / "train" / f"{number}.png")
    for number, scene in enumerate(scenes()):
        save_image(scene.image, folder / ("good" if scene.label else "bad") / f"{number}.png")
        if not scene.label:
            save_image(scene.mask.float(), folder / "masks" / f"{number}.png")


@pytest.mark.parametrize("name", MODELS)
def test_model(tmp_path, name):
    models = pytest.importorskip("anomalib.models")
    from anomalib.data import Folder
    from anomalib.engine import Engine

    _write_images(tmp_path)
    folders = {"normal_dir": "train", "normal_test_dir": "good", "abnormal_dir": "bad", "mask_dir": "masks"}
    data = Folder("scenes", root=tmp_path, num_workers=0, val_split_mode="same_as_test", **folders)
    kind = getattr(models, name)

    def build():
        return kind(pre_processor=kind.configure_pre_processor((48, 48)), visualizer=False, **MODELS[name])

    def fit(module, callbacks):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        engine = Engine(callbacks=callbacks, default_root_dir=tmp_path, max_epochs=1, **quiet, **tiny.DEVICE)
        engine.fit(module, datamodule=data)

    run = compare.train_twice(build, fit, allowed=[ALLOWED[name]])

    compare.assert_reads_images(run, torch.cat([batch.gt_label for batch in data.val_dataloader()]).long())
