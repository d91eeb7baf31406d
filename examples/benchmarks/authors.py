"""The recipe of the paper's released code: an SGD classifier, boosted trees and TreeSHAP, one concept at a time."""

import numpy as np
import torch
import xgboost
from photographs import is_concept
from sklearn.linear_model import SGDClassifier
from torch import Tensor


def sample_rows(features: Tensor, classes: Tensor, concept: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows and targets: up to a third each from the concept's regions and other regions, the rest background."""
    generator, classes = torch.Generator().manual_seed(0), classes.flatten()
    inside = is_concept(classes, concept)
    order = torch.randperm(len(classes), generator=generator)
    parts = [order[mask[order]][: count // 3] for mask in (inside, ~inside & (classes >= 0))]
    rows = torch.cat([*parts, order[classes[order] < 0]])[:count]
    maps = features.flatten(2)
    return maps[rows // maps.shape[2], :, rows % maps.shape[2]].float().numpy(), inside[rows].numpy()


def neuron_scores(rows: np.ndarray, targets: np.ndarray) -> Tensor:
    """Fit the classifier, and give each neuron's mean absolute TreeSHAP value."""
    SGDClassifier(loss="modified_huber", alpha=0.01, random_state=0).fit(rows, targets)
    matrix = xgboost.DMatrix(rows, targets)
    trees = xgboost.train({"max_depth": 10, "eta": 1, "objective": "binary:logistic"}, matrix, 50)
    return torch.from_numpy(np.abs(trees.predict(matrix, pred_contribs=True)[:, :-1]).mean(0))
