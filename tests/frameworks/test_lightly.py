"""lightly's linear classifier, and self-supervised modules of its parts, which have no validation."""

import copy

import pytest
import pytorch_lightning as pl
import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_pil_image

from tests.frameworks import compare
from tests.frameworks.scenes import CLASSES, Labelled, scenes

pytestmark = pytest.mark.release
lightly = pytest.importorskip("lightly")

PROBE_DATA = """
probe_data:
  class_path: tests.frameworks.scenes.Labelled
  init_args: {count: 240}
"""
WIDTH = 96


def _resnet():
    return timm.create_model("test_resnet", num_classes=0)


def test_linear_classifier(tmp_path):
    from lightly.utils.benchmarking import LinearClassifier

    data = Labelled()
    train = DataLoader(Labelled(32, seed=2), 16, shuffle=True)
    fit = compare.fitting(tmp_path, pl, train_dataloaders=train, val_dataloaders=DataLoader(data, 16))

    def build():
        return LinearClassifier(_resnet(), 16, feature_dim=WIDTH, num_classes=CLASSES, topk=(1,))

    compare.assert_reads_images(compare.train_twice(build, fit), data.targets)


class SelfSupervised(pl.LightningModule):
    def configure_optimizers(self):
        return torch.optim.AdamW([weight for weight in self.parameters() if weight.requires_grad], 1e-3)


class SimCLR(SelfSupervised):
    def __init__(self):
        from lightly.loss import NTXentLoss
        from lightly.models.modules import SimCLRProjectionHead

        super().__init__()
        self.backbone = _resnet()
        self.projection_head = SimCLRProjectionHead(WIDTH, 32, 16)
        self.criterion = NTXentLoss()

    def forward(self, images):
        return self.projection_head(self.backbone(images).flatten(start_dim=1))

    def training_step(self, batch, batch_idx):
        return self.criterion(*map(self.forward, batch[0]))


class Dino(SelfSupervised):
    def __init__(self):
        from lightly.loss import DINOLoss
        from lightly.models.modules import DINOProjectionHead

        super().__init__()
        self.student_backbone = _resnet()
        self.student_head = DINOProjectionHead(WIDTH, 32, 8, 64, freeze_last_layer=1)
        self.teacher_backbone = copy.deepcopy(self.student_backbone).requires_grad_(False)
        self.teacher_head = DINOProjectionHead(WIDTH, 32, 8, 64).requires_grad_(False)
        self.criterion = DINOLoss(output_dim=64, warmup_teacher_temp_epochs=5)

    def forward(self, images):
        return self.student_head(self.student_backbone(images).flatten(start_dim=1))

    def training_step(self, batch, batch_idx):
        from lightly.models.utils import update_momentum

        update_momentum(self.student_backbone, self.teacher_backbone, m=0.9)
        update_momentum(self.student_head, self.teacher_head, m=0.9)
        teacher = [self.teacher_head(self.teacher_backbone(view).flatten(start_dim=1)) for view in batch[0][:2]]
        return self.criterion(teacher, [self.forward(view) for view in batch[0]], epoch=self.current_epoch)

    def on_after_backward(self):
        self.student_head.cancel_last_layer_gradients(current_epoch=self.current_epoch)


class Mae(SelfSupervised):
    """It has no forward."""

    def __init__(self):
        from lightly.models.modules import MAEDecoderTIMM, MaskedVisionTransformerTIMM

        super().__init__()
        vit = timm.models.VisionTransformer(img_size=32, patch_size=8, embed_dim=32, depth=3, num_heads=2)
        self.backbone = MaskedVisionTransformerTIMM(vit=vit)
        self.decoder = MAEDecoderTIMM(16, 8, embed_dim=32, decoder_embed_dim=16, decoder_depth=1, decoder_num_heads=2)
        self.criterion = nn.MSELoss()

    def training_step(self, batch, batch_idx):
        from lightly.models import utils

        images = batch[0][0]
        size = (len(images), self.backbone.sequence_length)
        kept, masked = utils.random_token_mask(size, mask_ratio=0.75, device=images.device)
        encoded = self.decoder.embed(self.backbone.encode(images=images, idx_keep=kept))
        tokens = utils.set_at_index(utils.repeat_token(self.decoder.mask_token, size), kept, encoded)
        predicted = self.decoder.predict(utils.get_at_index(self.decoder.decode(tokens), masked))
        return self.criterion(predicted, utils.get_at_index(utils.patchify(images, 8), masked - 1))


class Views(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.images = [to_pil_image(scene.image) for scene in scenes(48, seed=2)]
        self.transform = transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), 0


def _probed(folder, build, transform, part, options=""):
    """Train, and then run the plain module's part on the probe's images, as there is no step that would."""
    fit = compare.fitting(folder, pl, train_dataloaders=DataLoader(Views(transform), 16, shuffle=True))
    run = compare.train_twice(
        build, fit, PROBE_DATA + options, allowed=["not logits of the data's 3 classes", "output is not class logits"]
    )
    with torch.no_grad():
        for images, _ in DataLoader(Labelled(), 60):
            run.module.cpu().eval().get_submodule(part)(images)
    return run


def test_simclr(tmp_path):
    from lightly.transforms import SimCLRTransform

    run = _probed(tmp_path, SimCLR, SimCLRTransform(input_size=32, normalize=None), "backbone")

    compare.assert_reads_images(run, Labelled().targets)


@pytest.mark.parametrize(
    ("part", "options"), [("student_backbone", ""), ("teacher_backbone", "layers: [teacher_backbone.layer3]")]
)
def test_dino(tmp_path, part, options):
    from lightly.transforms import DINOTransform

    transform = DINOTransform(global_crop_size=32, local_crop_size=16, n_local_views=2, normalize=None)

    compare.assert_reads_images(_probed(tmp_path, Dino, transform, part, options), Labelled().targets)


def test_mae(tmp_path):
    from lightly.transforms import MAETransform

    run = _probed(tmp_path, Mae, MAETransform(input_size=32, normalize=None), "backbone")

    compare.assert_reads_images(run, Labelled().targets, compare.mean_of_patches)
