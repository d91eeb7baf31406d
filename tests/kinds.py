"""The tiny data with every kind of label, and the options that read each."""

import torch
from torch.utils.data import Dataset

from hint_lightning.synthetic.unet import UNet
from tests import tiny

SEGMENTS = ["ground", "dog", "bird", "vehicle"]
OPTIONS = {
    "image": {"hierarchy": tiny.HIERARCHY, "regions": "image"},
    "attributes": {"hierarchy": {"marked": ["red", "odd"]}, "attributes": ["red", "odd"]},
    "segments": {"hierarchy": {"animal": ["dog", "bird"]}, "segments": SEGMENTS},
}


class Labelled(Dataset):
    """Some attributes are unknown, and the top row of pixels is ignored. With ``groups``, two images share each."""

    def __init__(self, count=73, seed=0, groups=False):
        self.patches, self.groups = tiny.patches(count, seed=seed), groups

    def __len__(self):
        return len(self.patches)

    def __getitem__(self, index):
        (image, label), (left, top, right, bottom) = self.patches[index], self.patches.boxes[index].long()
        mask = torch.zeros(12, 12, dtype=torch.uint8)
        mask[top:bottom, left:right], mask[0] = 1 + label // 2, 255
        attributes = torch.tensor([label < 2, label % 2 if index % 5 else -1]).float()
        item = {"image": image, "label": label, "attributes": attributes, "segments": mask}
        return item | ({"group": f"patient {index // 2}"} if self.groups else {})


class Module(tiny.Module):
    def training_step(self, batch, batch_idx):
        return super().training_step((batch["image"], batch["label"]), batch_idx)

    def validation_step(self, batch, batch_idx):
        self(batch["image"])

    test_step = validation_step


def hint(kind, **options):
    return tiny.hint(**{"strict": True, **OPTIONS[kind], **options})


def unet():
    return UNet(len(SEGMENTS), width=4)
