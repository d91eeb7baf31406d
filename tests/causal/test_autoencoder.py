import torch
from torch.nn import functional
from torch.testing import assert_close

from hint_lightning.causal import ConceptAutoencoder


def planted():
    """Three features, each at a tenth of the positions, on a constant background."""
    generator = torch.Generator().manual_seed(0)
    features = torch.linalg.qr(torch.randn(12, 3, generator=generator)).Q.T
    present = functional.one_hot(torch.randint(10, (2000,), generator=generator))[:, :3].float()
    return 7 + 5 * present @ features, features


def test_it_starts_with_one_concept_for_each_planted_feature_and_no_more():
    rows, features = planted()
    coder = ConceptAutoencoder.from_activations(rows, 6, torch.Generator().manual_seed(0))
    cosines = features @ functional.normalize(coder.directions[:3], dim=1).T
    assert (cosines.amax(dim=1) > 0.999).all()
    assert coder.encode(rows)[:, 3:].max() < 1e-3
    assert_close(coder.decode(coder.encode(rows)), rows, rtol=0, atol=1e-3)


def test_no_concept_means_the_typical_activation_and_directions_cannot_grow():
    coder = ConceptAutoencoder.from_activations(planted()[0], 3, torch.Generator().manual_seed(0))
    assert_close(coder.decode(torch.zeros(3)), torch.full((12,), 7.0))
    before = coder.decode(torch.ones(3))
    coder.directions.data *= 10
    assert_close(coder.decode(torch.ones(3)), before)


def test_a_dead_layer_gives_empty_maps():
    coder = ConceptAutoencoder.from_activations(torch.zeros(50, 4), 2, torch.Generator().manual_seed(0))
    assert_close(coder.encode(torch.zeros(5, 4)), torch.zeros(5, 2))
    assert_close(coder.decode(torch.zeros(5, 2)), torch.zeros(5, 4))
