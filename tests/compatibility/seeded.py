"""The analyses whose results the first release stored in v1/seeded."""

from torch.utils.data import TensorDataset

from hint_lightning import explain
from hint_lightning.data.boxes import boxes_to_masks
from tests import tiny

OPTIONS = {"default": {}, "paper": {"shapley": "paper", "max_images": 100, "aggregation": "abs_sum", "seed": 3}}


def analysed(name):
    data = tiny.patches(150, seed=1)
    annotated = TensorDataset(*data.tensors, data.boxes, boxes_to_masks(data.boxes[:, None], (12, 12)))
    options = {"layers": "late", "hierarchy": tiny.HIERARCHY, "ablation": 2, "progress": False, **OPTIONS[name]}
    return explain(tiny.network().double(), tiny.loader(annotated), **options).result
