"""How good are the names, the phrases' labels, and what do they cost? docs/how-to/names.md has the results.

    python examples/benchmarks/names.py DATA --cache embeddings

DATA holds imagenet-sample and tiny-imagenet-20. The language model's embeddings are kept in the cache.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.datasets import ImageFolder

from hint_lightning import ConceptHierarchy, HintWarning, LanguageModel, NeuronName, explain, image_folder, name_neurons
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.hint.pipeline import analysis
from hint_lightning.hint.pipeline.language_tally import LanguageTally
from hint_lightning.language.describer import Describer
from hint_lightning.language.naming.evidence import NameEvidence
from hint_lightning.language.naming.fitting import fit_names
from hint_lightning.language.vocabulary import with_everyday_terms
from hint_lightning.reporting.report import Cell, Table
from hint_lightning.synthetic.colour_words import ColourWords

IMAGENET = ConceptHierarchy.imagenet()
CLASSES = [IMAGENET.resolve(name) for name in IMAGENET.classes]
GROUPS = {"a dog": "dog", "a cat": "cat", "a bird": "bird", "an insect": "insect", "a vehicle": "vehicle"}
GROUPS |= {"a fruit": "fruit"}
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Data:
    """The folder of data sets, of which every n-th image is used."""

    root: Path
    every: int

    def thinned(self, folder: ImageFolder) -> Subset:
        return Subset(folder, range(0, len(folder), self.every))

    def photographs(self, part: str) -> Subset:
        ids = sorted(folder.name for folder in (self.root / "imagenet-sample" / "fit").glob("n*"))
        return self.thinned(image_folder(self.root / "imagenet-sample" / part, 224, classes=ids))

    def both_parts(self) -> DataLoader:
        return DataLoader(ConcatDataset([self.photographs("fit"), self.photographs("val")]), 16)


@cache
def resnet50(*, pretrained: bool) -> nn.Module:
    torch.manual_seed(0)
    return timm.create_model("resnet50.a1_in1k", pretrained=pretrained).eval().to(memory_format=torch.channels_last)


def outputs(data: Data, language: LanguageModel) -> None:
    """Does each of ResNet-50's logits get its own class as its first term?"""
    model = resnet50(pretrained=True)
    names = name_neurons(model, data.both_parts(), "fc", CLASSES, language_model=language, progress=False)
    right = [name for neuron, name in names.items() if name.terms[:1] == (CLASSES[neuron],)]
    print(f"Output neurons with their own class as first term: {len(right) / len(names):.1%}")


def hidden(data: Data, language: LanguageModel) -> None:
    """Choose names for layer4 on the fit images, and score them on the validation images, which they never met."""
    describer, terms, loader = Describer(language, None), with_everyday_terms(CLASSES), data.both_parts()
    describer.learn_normalisation(next(iter(loader))[0], "", loader)
    embeddings = torch.cat([describer.embed(images, "", None) for images, _ in loader])
    presence, count = describer.presence(embeddings, terms, CPU), len(data.photographs("fit"))
    trained, untrained = (_averages(resnet50(pretrained=own), loader) for own in (True, False))
    shuffled = trained[torch.randperm(len(trained), generator=torch.Generator().manual_seed(0))]
    rows: list[list[Cell]] = []
    for label, averages in {"trained": trained, "untrained": untrained, "shuffled images": shuffled}.items():
        evidence = NameEvidence(terms, presence[:count], torch.arange(count).numpy(), {"": averages[:count]})
        names = list(fit_names(evidence, "", range(averages.shape[1])).values())
        unseen = _correlation(_predicted(names, terms, presence, count), averages[count:])
        clear, stated = (torch.tensor([getattr(own, part) for own in names]) for part in ("is_clear", "correlation"))
        chosen = {
            "best word": _correlation_table(presence[:count], averages[:count]).argmax(0),
            "CLIP-Dissect": _soft_wpmi(embeddings[:count] @ language.terms(terms, CPU).T, averages[:count]).argmax(0),
        }
        others = [_correlation(presence[count:, own], averages[count:]).nanmean() for own in chosen.values()]
        means = [unseen.nanmean(), *others, stated.nanmean(), 1 - clear.float().mean(), unseen[clear].mean()]
        rows.append([label, *map(float, means), int(clear.sum()), int((unseen[clear] < 0.1).sum())])
        firsts = [own.text for own in sorted(names, key=lambda own: -own.is_clear * own.correlation) if own.is_clear]
        print(f"The clearest, {label}: {'; '.join(firsts[:6]) or 'none'}")
    columns = ["layer4", "sums", "best word", "CLIP-Dissect", "stated", "no clear name", "clear: unseen", "clear"]
    print(Table([*columns, "of those, unseen < 0.1"], rows, "Mean correlation on unseen images.").to_text())


def phrases(data: Data, language: LanguageModel) -> None:
    """Set the readability of phrases against that of the true groups, in ResNet-18."""
    loader = DataLoader(data.thinned(folder := image_folder(data.root / "tiny-imagenet-20" / "val", 64)), 50)
    model, hierarchy = timm.create_model("resnet18.a1_in1k", pretrained=True), IMAGENET.with_classes(folder.classes)
    options = {"layers": ["layer2", "layer3", "layer4"], "permutations": 4, "progress": False}
    true = explain(model, loader, regions="image", hierarchy=hierarchy, concepts=list(GROUPS.values()), **options)
    told = explain(model, loader, phrases=list(GROUPS), batch_fn=lambda b: b[0], language_model=language, **options)
    describer = Describer(language, (MEAN, STD))
    describer.learn_normalisation(next(iter(loader))[0], "", loader)
    labels = torch.cat([describer.labels(describer.embed(images, "", None), list(GROUPS), CPU) for images, _ in loader])
    rows: list[list[Cell]] = []
    for (phrase, group), said in zip(GROUPS.items(), labels.T, strict=True):
        truth = torch.isin(torch.tensor(folder.targets[:: data.every]), torch.tensor(hierarchy.classes_of(group)))
        scores = [(true[own].score(group).readability, told[own].score(phrase).readability) for own in true]
        shares = truth[said > 0], (said > 0)[truth], said < 0
        rows.append([phrase, *(f"{a:.3f} / {b:.3f}" for a, b in scores), *(float(s.float().mean()) for s in shares)])
    columns = ["phrase", *true, "precision", "recall", "unsure"]
    print(Table(columns, rows, "Readability from the true labels / from the phrase.").to_text())


def cost(data: Data, language: LanguageModel) -> None:
    """Time the parts that names add to a later epoch, for layer4's 2,048 neurons, inside one run."""
    loader, spent = DataLoader(data.photographs("val"), 32), []
    name_neurons(nn.Sequential(nn.Conv2d(3, 1, 1, 32)), loader, "0", language_model=language, progress=False)

    def timed(job: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            start = time.process_time()
            found = job(*args, **kwargs)
            spent.append(time.process_time() - start)
            return found

        return run

    batches, model = list(loader), resnet50(pretrained=True)
    options = {"names": True, "language_model": language, "normalisation": (MEAN, STD), "progress": False}
    steps = {name: timed(getattr(LanguageTally, name)) for name in ("look", "add_features", "evidence")}
    with patch.multiple(LanguageTally, **steps), patch.object(analysis, "fit_names", timed(fit_names)):
        with patch.object(language, "check"):  # a callback checks once, before training
            timed(explain)(model, batches, layers="layer4", hierarchy=IMAGENET, **options)
        *parts, whole = spent
    print(f"Names add {sum(parts):.1f} s to {whole - sum(parts):.1f} s, or {sum(parts) / (whole - sum(parts)):.1%}")


@torch.no_grad()
def _averages(model: nn.Module, loader: DataLoader) -> Tensor:
    return torch.cat([model.forward_features(images).mean((2, 3)) for images, _ in loader])


def _predicted(names: list[NeuronName], terms: tuple[str, ...], presence: Tensor, count: int) -> Tensor:
    columns, weights = {term: column for column, term in enumerate(terms)}, torch.zeros(len(terms), len(names))
    for neuron, name in enumerate(names):
        weights[[columns[term] for term in name.terms], neuron] = torch.tensor(name.weights)
    return presence[count:] / presence[:count].std(0) @ weights


def _unit(values: Tensor) -> Tensor:
    return functional.normalize(values - values.mean(0), dim=0)


def _correlation(one: Tensor, other: Tensor) -> Tensor:
    return (_unit(one) * _unit(other)).sum(0).where(other.std(0) > 0, torch.nan)


def _correlation_table(one: Tensor, other: Tensor) -> Tensor:
    return _unit(one).T @ _unit(other)


def _soft_wpmi(similarities: Tensor, averages: Tensor) -> Tensor:
    """CLIP-Dissect's rule (Oikarinen and Weng, 2023) with its constants, as ``(terms, neurons)``."""
    tops = averages.T.topk(min(100, len(averages))).indices
    chances, trust = (10 * similarities).softmax(1), torch.linspace(0.998, 0.97, tops.shape[1])[:, None]
    given = torch.stack([(1 + trust * (chances[top] - 1) + 1e-7).log().sum(0) for top in tops])
    return (given - given.logsumexp(0)).T


if __name__ == "__main__":
    parts = {part.__name__: part for part in (outputs, hidden, phrases, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--bfloat16", action="store_true", help="twice as fast on a CPU that has it")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--every", type=int, default=1, help="use only every n-th image")
    parser.add_argument("--stand-in", action="store_true", help="try the script with a model of three colour words")
    flags = parser.parse_args()
    warnings.simplefilter("ignore", HintWarning)
    shared = LanguageModel(cache=flags.cache, autocast=torch.bfloat16 if flags.bfloat16 else None)
    for chosen_part in flags.only:
        parts[chosen_part](Data(flags.data, flags.every), ColourWords() if flags.stand_in else shared)
