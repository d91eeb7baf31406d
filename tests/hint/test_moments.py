import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.measures.moments import Moments


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    cuts=st.sets(st.integers(1, 19), max_size=6),
    offset=st.sampled_from([0, 1e4]),
    neurons=st.sampled_from([1, 5, 300]),
)
def test_any_batching_gives_numpys_moments(seed, cuts, offset, neurons):
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randn(20, 9, neurons, generator=generator) + offset
    labels, usable = torch.randint(3, (20, 1), generator=generator), torch.rand(20, generator=generator) > 0.2
    owners = (torch.rand(20, 1, 9, generator=generator) > 0.6) & usable[:, None, None]
    rows[~usable] = torch.nan
    signs = torch.randint(2, (20,), generator=generator) * 2 - 1
    moments = Moments(neurons, 3, torch.device("cpu"))
    for part in torch.arange(20).tensor_split(sorted(cuts)):
        moments.update(rows[part], owners[part], labels[part], usable[part], signs[part])
    found = moments.statistics(Ranks())

    x = rows[usable].flatten(0, 1).double().numpy()
    targets = (owners.mT & (labels[:, :, None] == torch.arange(3)))[usable].flatten(0, 1).double().numpy()
    np.testing.assert_allclose(found.mean, x.mean(0), atol=1e-5)
    np.testing.assert_allclose(found.correlation, np.atleast_2d(np.corrcoef(x.T)), atol=1e-5)
    np.testing.assert_allclose(found.class_share, targets.mean(0), atol=1e-9)
    np.testing.assert_allclose(found.class_covariance, targets.T @ ((x - x.mean(0)) / x.std(0)) / len(x), atol=1e-5)
    rows, signs = (x - x.mean(0)) / x.std(0), signs[usable].repeat_interleave(9).numpy()
    noise = [signs[own] @ (rows[own] - rows[own].mean(0)) / len(x) for own in targets.T > 0]
    np.testing.assert_allclose(found.class_noise, noise, atol=1e-5)


def test_a_constant_neuron_is_dead():
    rows = torch.randn(4, 9, 3, generator=torch.Generator().manual_seed(0))
    rows[:, :, 1] = 0.3
    moments, owners = Moments(3, 1, torch.device("cpu")), rows[:, None, :, 0] > 0
    moments.update(rows, owners, torch.zeros(4, 1).long(), torch.ones(4).bool(), torch.ones(4))
    found = moments.statistics(Ranks())
    assert found.correlation[1].tolist() == [0, 1, 0]
    assert found.class_covariance[0, 1] == 0
