import numpy as np
import torch

from hint_lightning.data.batches import Batch, label_slots


def test_taken_images_keep_their_annotations_and_outlive_the_loaders_memory():
    with torch.inference_mode():
        numbers = torch.arange(4.0)
        column = numbers.view(4, 1, 1)
        batch = Batch(column[:, None], numbers, column.expand(4, 1, 4), column, extras=(column,))
    some, every = batch.take(np.array([3, 1])), batch.copy()
    with torch.inference_mode():
        numbers.zero_()
    for taken, expected in ((some, [3, 1]), (every, [0, 1, 2, 3])):
        for tensor in (*taken.inputs, taken.labels, taken.boxes, taken.masks):
            assert tensor.reshape(len(taken), -1)[:, 0].tolist() == expected
            assert not tensor.is_inference()


def test_one_unknown_class_leaves_an_images_other_labels():
    labels = torch.tensor([[1, torch.nan, 1], [255, 1, 0], [-1, 0, 0.3]])
    assert label_slots(labels, 3).tolist() == [[0, 2], [1, -1], [2, -1]]
