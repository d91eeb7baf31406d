"""Small networks whose truth is known, and a slow and plain way to measure any network's."""

from collections import OrderedDict

import torch
from torch import nn

from hint_lightning import explain
from tests import tiny

DATA = tiny.patches(120, seed=1)
UNUSED = 6  # the neuron of `colours` that shows both dogs, and that nothing reads
# (neuron of `colours`, neuron of `mixed`): weight. Class c's logit is neuron c of `mixed`.
WIRING = {(1, 0): 0.5, (0, 0): 3.0, (1, 1): 2.0, (2, 2): 3.0, (3, 3): 3.0, (4, 4): 3.0, (5, 5): 3.0}


class Colours(nn.Module):
    """A noisy neuron for each class's colour, a clean one for both dogs, and one of noise."""

    def forward(self, images):
        near = (images[:, None] - tiny.COLOURS[:, :, None, None].to(images)).square().sum(2).neg().exp()
        noise = (images.sum(1, keepdim=True) * torch.arange(100, 107).to(images)[:, None, None]).sin()
        dogs = (9 * near[:, :2].sum(1, keepdim=True)).tanh()
        return torch.cat([near + 0.2 * noise[:, :6], dogs, noise[:, 6:]], dim=1)


def network():
    """Linear after `colours`, so that first-order effects are exact."""
    mixed, head = nn.Conv2d(8, 7, 1, bias=False), nn.Linear(7, 6, bias=False)
    mixed.weight.data.zero_()
    for (lower, upper), weight in WIRING.items():
        mixed.weight.data[upper, lower] = weight
    mixed.weight.data[6, UNUSED] = 1  # a dead end
    head.weight.data = 10 * torch.eye(6, 7)
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(OrderedDict(colours=Colours(), mixed=mixed, pool=pool, head=head))


class Tokens(nn.Module):
    """Linear throughout. The head reads only the class token, whose values lie far from the patches'."""

    def __init__(self, batch_first=True):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(1)
            self.embed, self.head = nn.Conv2d(3, 5, 3, 3), nn.Linear(4, 6)
            self.mix = nn.Linear(5, 4)
        self.first, self.second, self.batch_first = nn.Identity(), nn.Identity(), batch_first

    def forward(self, images):
        patches = self.embed(images).flatten(2).mT
        tokens = self._through(self.first, torch.cat([7 + patches.amax(1, keepdim=True), patches], dim=1))
        tokens = self._through(self.second, self.mix(tokens + tokens[:, 1:].mean(1, keepdim=True)))
        return self.head(tokens[:, 0] + tokens[:, 1:].mean(1))

    def _through(self, layer, tokens):
        return layer(tokens) if self.batch_first else layer(tokens.transpose(0, 1)).transpose(0, 1)


def explained(model, layer, data=DATA, batch_size=32, **options):
    options = {"layers": layer, "hierarchy": tiny.HIERARCHY, "permutations": 8, "progress": False, **options}
    return explain(model, tiny.loader(data, batch_size), **options).result


def mean_output(model, output):
    """Each neuron's mean in the shape of the output. A class token has its own."""
    if not isinstance(model, Tokens):
        return output.mean((0, 2, 3), keepdim=True).expand_as(output)
    tokens = output if model.batch_first else output.transpose(0, 1)
    means = tokens[:, 1:].mean((0, 1), keepdim=True).expand_as(tokens).clone()
    means[:, 0] = tokens[:, 0].mean(0)
    return means if model.batch_first else means.transpose(0, 1)


@torch.no_grad()
def replaced(model, layer, neurons, images, share=1.0):
    """The logits when some neurons have moved by a share of the way to their means."""

    def move(_module, _inputs, output):
        axis, index = -1 if isinstance(model, Tokens) else 1, torch.tensor(neurons, dtype=torch.long)
        moved = output.lerp(mean_output(model, output), share)
        return output.index_copy(axis, index, moved.index_select(axis, index))

    with model.get_submodule(layer).register_forward_hook(move):
        return model.eval()(images)


def contrast(values, labels, concept):
    """The mean over a concept's images, less that over the others."""
    inside = tiny.HIERARCHY.membership([concept])[labels, 0]
    return values[inside].mean(0) - values[~inside].mean(0)


def true_reliance(model, layer, neurons, data=DATA, share=1.0):
    """``(neurons, concepts)``, from really moving each neuron."""
    images, labels = data.tensors
    images = images.to(next(model.parameters()).dtype)
    lost = [replaced(model, layer, [], images) - replaced(model, layer, [n], images, share) for n in neurons]
    own = torch.stack(lost, dim=2)[torch.arange(len(labels)), labels] / share
    return torch.stack([contrast(own, labels, concept) for concept in tiny.HIERARCHY.concepts], dim=1).float()
