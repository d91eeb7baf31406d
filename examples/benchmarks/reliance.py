"""Test reliance and circuits on pretrained networks, by really replacing neurons.

    python examples/benchmarks/reliance.py DATA/imagenet-sample

Times are the process's CPU time, so other work on the machine counts for little. With a GPU they are the clock's.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import photographs
import timm
import torch
from captum.attr import LayerConductance
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from paper import CONCEPTS
from photographs import DEVICE, IMAGENET, LAYER, Split, is_concept, tail
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from transformers import ViTForImageClassification

from hint_lightning import Circuit, HintCallback, ablate, draw_circuit, explain, trace_circuit
from hint_lightning.data.colours import resize
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.hint.measures import effects, reliance
from hint_lightning.hint.pictures import crops
from hint_lightning.hint.pipeline import analysis, evidence
from hint_lightning.model.hooks import intercept
from hint_lightning.reporting import hint as reporting
from hint_lightning.reporting.report import Table
from hint_lightning.synthetic.classifier import ImageClassifier

T = TypeVar("T")
DOG, TOP = CONCEPTS["dog"], 20
QUIET = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False, "devices": 1}
RELIANCE = [
    (effects.Effects, "of"),
    (evidence.LayerTally, "add_effects"),
    (reliance.ClassGroups, "of"),
    (reliance.EffectTally, "merged"),
    (reliance.EffectSums, "use"),
]
PARTS = {
    "reliance": RELIANCE,
    "drawing its two pictures": [(reporting, "reliance_charts"), (reporting, "onset_map")],
    "all crops": [(crops.Peaks, "crops")],
    "Shapley values": [(analysis, "variance_shapley")],
}


def timed(job: Callable[[], T], clock: Callable[[], float] = time.process_time) -> tuple[T, float]:
    if DEVICE == "cuda":
        clock = lambda: torch.cuda.synchronize() or time.perf_counter()  # noqa: E731
    start = clock()
    return job(), clock() - start


def with_parts_timed(job: Callable[[], T]) -> tuple[T, float, Counter[str]]:
    """Time the `PARTS` inside one run. The difference between two runs would be mostly noise."""
    seconds: Counter[str] = Counter()

    def timing(name: str, function: Callable[..., T]) -> Callable[..., T]:
        def wrapped(*args: Any, **kwargs: Any) -> T:
            value, taken = timed(partial(function, *args, **kwargs), time.thread_time)
            seconds.update({name: taken})
            return value

        return wrapped

    with ExitStack() as stack:
        for name, places in PARTS.items():
            for owner, attribute in places:
                stack.enter_context(mock.patch.object(owner, attribute, timing(name, getattr(owner, attribute))))
        return *timed(job), seconds


def contrast(values: Tensor, labels: Tensor, concept: str) -> Tensor:
    inside = is_concept(labels, concept)
    return values[inside].mean(0) - values[~inside].mean(0)


def conductance(fit: Split, means: Tensor, concepts: list[str], steps: int) -> Tensor:
    """captum's values along the path from the neurons' means, contrasted as reliance is."""
    model, found = tail().requires_grad_(False), []
    method = LayerConductance(model, model.get_submodule(LAYER))
    for features, labels in fit.batches():
        features = features.to(DEVICE).float()
        start = means.to(DEVICE).view(1, -1, 1, 1).expand_as(features)
        values = method.attribute(features, start, labels.to(DEVICE), n_steps=steps, internal_batch_size=32)
        found.append(values.detach().sum((2, 3)).cpu())
    return torch.stack([contrast(torch.cat(found), fit.labels, concept) for concept in concepts], dim=1)


def splits(options: argparse.Namespace) -> list[Split]:
    parts = photographs.find_photos(options.data)
    return [photographs.encode(photographs.spread(part, options.images), options.cache) for part in parts]


def neurons(options: argparse.Namespace) -> Iterator[str]:
    """Choose neurons on the fit images in four ways, and replace them by their means on the test images."""
    fit, test = splits(options)
    wanted = list(CONCEPTS.values())[: options.concepts]
    settings = {"layers": LAYER, "hierarchy": IMAGENET, "concepts": wanted, "progress": False}
    result, whole, seconds = with_parts_timed(lambda: explain(tail(), fit.batches(), **settings).result)
    theirs, their_time = timed(lambda: conductance(fit, result.use.means[0], result.concepts, options.steps))
    run = partial(ablate, tail(), test.batches(), top=TOP, fill="mean", controls=1, progress=False)
    found = {
        "Shapley value": run(result),
        "reliance": run(result, by="reliance", controls=options.rounds),
        "conductance": run(replace(result, use=replace(result.use, reliance=theirs)), by="reliance"),
    }
    rows = {
        concept: [
            *(
                value
                for own in found.values()
                for value in (own[concept].margin_lost, own[concept].margin_lost_on_others)
            ),
            found["reliance"][concept].random_margin_lost,
            found["reliance"][concept].random_margin_lost_on_others,
        ]
        for concept in result.concepts
    }
    rows["mean"] = means = torch.tensor(list(rows.values())).mean(0).tolist()
    columns = ["concept", *(column for name in [*found, "random"] for column in (name, "others"))]
    caption = f"Margin lost on {len(test.labels)} images when {TOP} neurons of {LAYER} are replaced by their means."
    yield Table(columns, [[name, *row] for name, row in rows.items()], caption).to_text()
    yield f"reliance: {means[2] / means[0]:.2f}x Shapley's loss, and {means[2] / means[3]:.2f}x the other images'"
    shared = [len(set(found["reliance"][c].neurons) & set(found["Shapley value"][c].neurons)) for c in result.concepts]
    yield f"the two lists share {statistics.mean(shared):.1f} of {TOP} neurons"
    yield (
        f"seconds from {LAYER} on: explain {whole:.1f}, of which reliance {seconds['reliance']:.2f} and Shapley values "
        f"{seconds['Shapley values']:.2f}; conductance with {options.steps} steps {their_time:.1f}"
    )


def default_concepts(options: argparse.Namespace) -> Iterator[str]:
    """The same for the concepts that a user gets without asking. Six of the paper's eight are animals."""
    fit, test = splits(options)
    result = explain(tail(), fit.batches(), layers=LAYER, hierarchy=IMAGENET, progress=False).result
    run, rows = partial(ablate, tail(), result=result, top=TOP, fill="mean", controls=1, progress=False), {}
    for concept, found in run(test.batches(), by="reliance").items():
        if found.images:
            by_shapley = run(test[is_concept(test.labels, concept)].batches(), concepts=concept)[concept]
            rows[concept] = [by_shapley.margin_lost, found.margin_lost, found.margin_lost_on_others]
    rows[f"mean of {len(rows)}"] = shapley, own, others = torch.tensor(list(rows.values())).mean(0).tolist()
    yield Table(["concept", "Shapley value", "reliance", "others"], [[n, *row] for n, row in rows.items()]).to_text()
    yield f"reliance: {own / shapley:.2f}x Shapley's loss, and {own / others:.2f}x the other images'"


def photos(options: argparse.Namespace, count: int) -> tuple[Tensor, Tensor]:
    """A quarter of them are dogs."""
    every, dogs = photographs.find_photos(options.data)[0], set(IMAGENET.classes_of(DOG))
    sides = (
        ([p for p in every if p.label in dogs], count // 4),
        ([p for p in every if p.label not in dogs], count - count // 4),
    )
    chosen = [photo for side in sides for photo in photographs.spread(*side)]
    images = torch.stack([photographs.read(photo)[0] for photo in chosen])
    return images.to(DEVICE), torch.tensor([photo.label for photo in chosen])


def resnet(images: Tensor) -> tuple[nn.Module, Tensor, dict[str, nn.Module]]:
    """The model, its input, and for each layer the stretch of the network that follows it."""
    model = photographs.resnet50()
    after = [model.layer3, model.layer4, nn.Sequential(model.global_pool, model.fc)]
    return model, images, dict(zip(["layer2", "layer3", "layer4"], after, strict=True))


def vit(images: Tensor) -> tuple[nn.Module, Tensor, dict[str, nn.Module]]:
    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval().to(DEVICE)
    path, blocks = next((path, own) for path, own in model.named_modules() if isinstance(own, nn.ModuleList))
    after = [blocks[10], blocks[11], lambda tokens: model.classifier(model.vit.layernorm(tokens)[:, 0])]
    pixels = images * images.new_tensor(STD).view(3, 1, 1) + images.new_tensor(MEAN).view(3, 1, 1)
    return model, 2 * pixels - 1, {f"{path}.{9 + place}": own for place, own in enumerate(after)}


def replaced_by_mean(output: Tensor, neuron: int) -> Tensor:
    output = output.clone()
    if output.ndim == 4:
        output[:, neuron] = output[:, neuron].mean()
    else:
        for tokens in (slice(1), slice(1, None)):
            output[:, tokens, neuron] = output[:, tokens, neuron].mean()
    return output


@torch.no_grad()
def real_weights(circuit: Circuit, output: Tensor, after: dict[str, nn.Module], labels: Tensor) -> Iterator[Tensor]:
    """Replace the lower neuron, let only the upper one feel it, and run the rest of the network. It uses no gradient.

    Yields ``(2, edges)`` predicted and real weights for each pair of layers.
    """

    def through(stretches: list[nn.Module], values: Tensor) -> Tensor:
        for stretch in stretches:
            values = torch.cat([stretch(part) for part in values.split(8)])
        return values

    def own_logits(stretches: list[nn.Module], values: Tensor) -> Tensor:
        return contrast(through(stretches, values).cpu().gather(1, labels[:, None])[:, 0], labels, DOG)

    for place, (lower, _) in enumerate(pairwise(after)):
        step, *rest = list(after.values())[place:]
        upper, pairs, axis = through([step], output), [], 1 if output.ndim == 4 else 2
        whole = own_logits(rest, upper)
        for neuron in circuit.nodes[lower]:
            changed = through([step], replaced_by_mean(output, neuron))
            for edge in (edge for edge in circuit.edges if (edge.lower_layer, edge.lower) == (lower, neuron)):
                patched = upper.clone()
                patched.select(axis, edge.upper).copy_(changed.select(axis, edge.upper))
                pairs.append([edge.weight, float(whole - own_logits(rest, patched))])
        yield torch.tensor(pairs).T
        output = upper


def circuits(options: argparse.Namespace, *, check: bool) -> Iterator[str]:
    pictures, labels = photos(options, options.circuit_images)
    for name in options.models:
        model, images, after = MODELS[name](pictures)
        batches, outputs = list(zip(images.split(8), labels.split(8), strict=True)), []
        job = partial(trace_circuit, model, batches, DOG, hierarchy=IMAGENET, top=options.top, progress=False)
        forward = partial(lambda model, parts: [model(x) for x, _ in parts], torch.no_grad()(model), batches)
        if not check:
            plain, (circuit, taken), again = timed(forward)[1], timed(job), timed(forward)[1]
            passes = taken / min(plain, again)
            yield f"{name}, {', '.join(circuit.nodes)}: {taken:.1f} s, or {passes:.1f} forward passes"
            continue
        circuit = job(layers=list(after))
        if options.pictures:
            draw_circuit(circuit).save(options.pictures / f"circuit-{name}.png")
        with intercept(model, {next(iter(after)): lambda output, kept=outputs: kept.append(output) or output}):
            forward()
        for pair, weights in zip(
            pairwise(after), real_weights(circuit, torch.cat(outputs), after, labels), strict=True
        ):
            linear, by_rank = (float(torch.corrcoef(w)[0, 1]) for w in (weights, weights.argsort().argsort().float()))
            yield f"{name}, {' to '.join(pair)}, {len(weights.T)} edges: Pearson {linear:.3f}, Spearman {by_rank:.3f}"


def overhead(options: argparse.Namespace) -> Iterator[str]:
    """Shares of the callback's time in a validation run, with three layers, drawing and writing included."""
    pictures, labels = photos(options, min(options.images, 256))
    for name, side, repeats in (("resnet18", 64, 8), ("resnet50", 224, 1)):
        data = TensorDataset(resize(pictures, (side, side)).cpu().repeat(repeats, 1, 1, 1), labels.repeat(repeats))
        module = ImageClassifier(1000, net=timm.create_model(f"{name}.a1_in1k", pretrained=True))
        module.validation_step = lambda *_: None  # so that all the time is the callback's
        with tempfile.TemporaryDirectory() as folder:
            hint = HintCallback(hierarchy=IMAGENET, strict=True)
            trainer = Trainer(callbacks=[hint], logger=TensorBoardLogger(folder), **QUIET)
            trainer.validate(module, DataLoader(Subset(data, range(8)), 8), verbose=False)
            _, whole, seconds = with_parts_timed(partial(trainer.validate, module, DataLoader(data, 64), verbose=False))
        shares = ", ".join(f"{part} {seconds[part] / whole:.2%}" for part in PARTS)
        yield f"{name}, {len(data)} images of {side} px, {whole:.1f} s: {shares}"


MODELS = {"resnet50": resnet, "vit": vit}
JOBS = {
    "neurons": neurons,
    "default-concepts": default_concepts,
    "edges": partial(circuits, check=True),
    "speed": partial(circuits, check=False),
    "overhead": overhead,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="for circuits")
    parser.add_argument("--images", type=int, default=1000, help="the most to choose neurons on, and to test them on")
    parser.add_argument("--concepts", type=int, default=len(CONCEPTS))
    parser.add_argument("--rounds", type=int, default=5, help="sets of random neurons")
    parser.add_argument("--steps", type=int, default=4, help="for conductance; captum's default is 50")
    parser.add_argument("--circuit-images", type=int, default=64)
    parser.add_argument("--top", type=int, default=10, help="neurons in each layer of a circuit")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the feature maps")
    parser.add_argument("--pictures", type=Path, help="a folder in which to draw the circuits")
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    for name in options.parts:
        for line in JOBS[name](options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
