import math

import pytest
import torch
from scipy import stats
from torchmetrics.functional.image import total_variation as reference_variation

from hint_lightning.causal import LossWeights
from hint_lightning.causal.losses import deep_loss, entropy, shallow_loss, sparsity, total_variation
from hint_lightning.core.errors import ConfigurationError


def test_the_deep_loss_is_the_divergence_from_the_original():
    original, rebuilt = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    expected = stats.entropy(original.softmax(1), rebuilt.softmax(1), axis=1).mean()
    assert deep_loss(rebuilt, original) == pytest.approx(expected, rel=1e-5)


def test_the_shallow_loss_is_in_units_of_the_scale():
    assert shallow_loss(torch.tensor([1.0, -3.0]), torch.zeros(2), torch.tensor(4.0)) == 0.5


def test_total_variation_equals_torchmetrics():
    codes = torch.rand(3, 2, 5, 5, generator=torch.Generator().manual_seed(0))
    assert total_variation(codes) == pytest.approx(float(reference_variation(codes)) / (3 * 2 * 5 * 4))
    assert total_variation(codes[..., :1, :1]) == 0


def test_entropy_charges_for_sharing_a_position():
    owned, shared = torch.tensor([[4.0, 0.0], [2.0, 2.0]])[:, None, :, None, None]
    assert sparsity(owned) == sparsity(shared) == 2
    assert entropy(owned) == pytest.approx(0, abs=1e-4)
    assert entropy(shared) == pytest.approx(4 * math.log(2))
    assert entropy(0 * shared) == 0
    assert LossWeights(sparsity=3, entropy=2).interpretability(shared) == pytest.approx(6 + 8 * math.log(2))


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, "1"])
def test_bad_weights_are_refused(weight):
    with pytest.raises(ConfigurationError, match="loss weight deep"):
        LossWeights(deep=weight)
