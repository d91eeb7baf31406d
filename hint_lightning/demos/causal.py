"""Tell a cause from a correlate: patch A decides the label, and patch B nearly always comes with it."""

from pathlib import Path

import torch
from lightning.pytorch import seed_everything
from torch import nn
from torch.utils.data import DataLoader

from hint_lightning.callbacks.causal import CausalConceptCallback
from hint_lightning.causal import CausalResult, explain_causes
from hint_lightning.causal.effects import distance
from hint_lightning.causal.graph import Concept
from hint_lightning.demos.training import demo_trainer
from hint_lightning.reporting.causal import effects_table
from hint_lightning.reporting.report import Cell, Table
from hint_lightning.synthetic.patches import PatchClassifier, Patches, WiredPatchNet

EPOCHS = 5
IMAGES = 2048
_WIRED_NEURONS = ("A", "B", "background")


def run(logdir: Path, *, epochs: int | None = None, seed: int = 0) -> None:
    """Analyse a network with set weights, then a trained one, and print what was found."""
    validation = Patches.generate(IMAGES, seed=2 * seed + 1)
    correlation = torch.corrcoef(validation.present.T.float())[0, 1]
    print(f"The label says whether a red patch A is present. A blue patch B has correlation {correlation:.2f} with A.")

    print("\n1. A network wired to see both patches and use only A. Its neurons are taken as the concepts.\n")
    wired = explain_causes(WiredPatchNet(), DataLoader(validation, 64), layers="parts", n_concepts=None, seed=seed)
    print(_seeing_and_doing(wired).to_text())

    print("\n2. A trained network, whose concepts are discovered without labels.\n", flush=True)
    model, result = train(logdir, validation, epochs=epochs or EPOCHS, seed=seed)
    print(f"\n{effects_table(result).to_text()}\n")
    for layer in result.layers:
        entries = [entry for entry in result.ranking if entry.concept[0] == layer]
        for entry in entries:
            on_a, on_b = share_on_patches(result, model, validation, entry.concept)
            if entry is entries[0] or on_b > 0.5:
                place = f"lies {on_a:.0%} on A and {on_b:.0%} on B"
                print(f"Concept {entry.concept[1]} of {layer} {place}. Its effect is {entry.effect:.3f}.")
    a = erasing_flips(model, validation, 0)
    b = erasing_flips(model, validation, 1)
    print(f"The truth, from the pixels: erasing A changes {a:.1%} of the predictions, and erasing B {b:.1%}.")


def train(logdir: Path, validation: Patches, *, epochs: int, seed: int) -> tuple[nn.Module, CausalResult]:
    """Train a small CNN, with the causal analysis at the end."""
    seed_everything(seed, verbose=False)
    model = PatchClassifier()
    causal = CausalConceptCallback(layers=["net.stage1", "net.stage2"], n_concepts=4, seed=seed)
    trainer = demo_trainer(logdir, "causal", epochs, [causal])
    training = DataLoader(Patches.generate(IMAGES, seed=2 * seed), batch_size=32, shuffle=True)
    trainer.fit(model, training, DataLoader(validation, batch_size=64))
    return model.eval(), causal.history[-1].result


def share_on_patches(result: CausalResult, model: nn.Module, data: Patches, concept: Concept) -> list[float]:
    """The shares of a concept's mask that lie on A and on B."""
    mask = result.concept_maps(model, data.images, concept) >= 0.5
    return ((mask[:, None] & data.masks).sum(dim=(0, 2, 3)) / mask.sum()).tolist()


@torch.no_grad()
def erasing_flips(model: nn.Module, data: Patches, patch: int) -> float:
    """The share of predictions that change when patch A (0) or B (1) is erased from the images."""
    before = model(data.images).argmax(dim=1)
    after = model(data.without(patch).images).argmax(dim=1)
    return float((before != after).float().mean())


def _seeing_and_doing(result: CausalResult) -> Table:
    """Set each neuron's mere association with the prediction beside its causal effect."""
    rows: list[list[Cell]] = []
    for entry in result.ranking:
        when_low = result.graph.probability("prediction", given={entry.concept: 0})
        when_high = result.graph.probability("prediction", given={entry.concept: 1})
        association = float(distance(when_high - when_low))
        rows.append([_WIRED_NEURONS[entry.concept[1]], association, entry.effect, entry.predicted, entry.measured])
    return Table(["neuron", "association", "causal effect", "zeroing, predicted", "zeroing, measured"], rows)
