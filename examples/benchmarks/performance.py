"""Time HINT beside its peers, interleaved in one process, and print the medians.

    python examples/benchmarks/performance.py DATA/imagenet-sample

It runs on a GPU if there is one. Leave the machine idle meanwhile.
"""

import argparse
import copy
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import authors
import photographs
import torch
from captum.attr import LayerGradientXActivation
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from photographs import DEVICE, IMAGENET, LAYER
from torch.utils.data import DataLoader, RandomSampler, Subset, TensorDataset
from torchvision import models

from hint_lightning import HintCallback
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed
from hint_lightning.hint.measures.classifiers import least_squares, target_correlations, with_ridge
from hint_lightning.hint.measures.moments import Moments
from hint_lightning.hint.measures.shapley import variance_shapley
from hint_lightning.hint.pipeline.accumulator import Accumulator
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.plan import Planner
from hint_lightning.model.network import Network
from hint_lightning.reporting.loggers import log_pictures_and_tables
from hint_lightning.synthetic.classifier import ImageClassifier

ON_GPU = DEVICE == "cuda"
QUIET = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False, "devices": 1}


def seconds(job: Callable[[], object]) -> float:
    """With one thread on a CPU, this is CPU time, which other work on the machine hardly moves."""
    clock = time.perf_counter if ON_GPU or torch.get_num_threads() > 1 else time.process_time
    start = clock()
    job()
    if ON_GPU:
        torch.cuda.synchronize()
    return clock() - start


def medians(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Run the jobs in turn, again and again; the first round warms up."""
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(turn[name] for turn in times[1:]) for name in jobs}


def collecting(options: argparse.Namespace) -> Iterator[str]:
    """Forward, saliency, regions and moments, against the fastest plain forward pass, and captum's saliency."""
    photos = photographs.spread(photographs.find_photos(options.data)[0], min(options.images, 256 if ON_GPU else 32))
    images = torch.stack([photographs.read(photo)[0] for photo in photos]).to(DEVICE)
    labels, model = torch.tensor([photo.label for photo in photos], device=DEVICE), photographs.resnet50()

    def ours(*layers: str, regions: str | None = None) -> Callable[[], None]:
        settings = Options(layers=layers, hierarchy=IMAGENET, regions=regions)
        accumulator = Accumulator(Network(model), Planner(settings), Feed([], Ranks(), total=2048))

        def collect() -> None:
            accumulator.add((images, labels))
            accumulator.flush()

        return collect

    @torch.no_grad()
    def forward(net: torch.nn.Module, batches: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        return [net(batch) for batch in batches]

    last = copy.deepcopy(model).to(memory_format=torch.channels_last)
    plain = {"plain forward, as loaded": partial(forward, model, (images,))} | {
        f"plain forward, channels last, {size} at a time": partial(
            forward, last, images.contiguous(memory_format=torch.channels_last).split(size)
        )
        for size in ((256,) if ON_GPU else (4, 16))
    }
    jobs = plain | {
        "captum": lambda: LayerGradientXActivation(model, model.get_submodule(LAYER)).attribute(images, labels),
        "HINT, layer3.5": ours(LAYER),
        "HINT, three layers": ours("layer2", "layer3", "layer4"),
        "HINT, three layers, whole images": ours("layer2", "layer3", "layer4", regions="image"),
    }
    times = medians(jobs, options.rounds)
    for name, taken in times.items():
        yield f"{name}: {1000 * taken / len(images):.2f} ms an image, {taken / min(map(times.get, plain)):.2f}x"


def shapley(options: argparse.Namespace) -> Iterator[str]:
    """The whole job, ours and the authors': from 1024 neurons' features to classifiers and Shapley values."""
    fit = photographs.encode(
        photographs.spread(photographs.find_photos(options.data)[0], options.images), options.cache
    )
    names = sorted(IMAGENET.select("all"), key=lambda name: -len(IMAGENET.classes_of(name)))[1:]
    classes, membership = photographs.region_classes(fit), IMAGENET.membership(names).to(DEVICE).double()

    def ours(count: int, permutations: int = Options.permutations, seed: int = 0) -> torch.Tensor:
        moments = Moments(1024, 1000, torch.device(DEVICE))
        for (features, labels), own in zip(fit.batches(), classes.split(16), strict=True):
            usable = torch.ones_like(labels)
            parts = features.flatten(2).mT.float(), own[:, None] >= 0, labels[:, None], usable.bool(), usable
            moments.update(*(part.to(DEVICE) for part in parts))
        sums = moments.statistics(Ranks())
        gram, prevalence = with_ridge(sums.correlation), sums.class_share @ membership[:, :count]
        targets = target_correlations(sums.class_covariance.T.double() @ membership[:, :count], prevalence)
        least_squares(torch.linalg.cholesky(gram), targets, prevalence)
        sampling = {"permutations": permutations, "seed": seed, "ranks": Ranks()}
        return variance_shapley(gram.float(), targets.float(), **sampling).values.topk(10, dim=0).indices

    def theirs(concept: str) -> torch.Tensor:
        return authors.neuron_scores(*authors.sample_rows(fit.features, classes, concept, options.rows))

    taken = medians({str(count): partial(ours, count) for count in (1, 118, 1180)}, max(1, options.rounds // 2))
    each = statistics.mean(seconds(partial(theirs, concept)) for concept in ("animal", "mammal", "bird"))
    yield f"the authors' recipe: {each:.1f} s for each concept, as the mean of three"
    for count, ours_taken in taken.items():
        yield f"{count} concepts: {ours_taken:.2f} s; theirs takes {int(count) * each / ours_taken:.0f} times that"
    converged = ours(118, 64 * options.rounds * 6, seed=1)
    yield f"share of the converged top 10: {(ours(118)[:, None] == converged).any(1).float().mean():.1%}"


def pictures(options: argparse.Namespace) -> Iterator[str]:
    """What one snapshot's pictures and tables cost the training thread, beside drawing and logging them on it."""
    photos = photographs.spread(photographs.find_photos(options.data)[0], min(options.images, 256))
    data = DataLoader([(photographs.read(photo)[0], photo.label) for photo in photos], 32)
    hint = HintCallback(hierarchy=IMAGENET, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(callbacks=[hint], logger=TensorBoardLogger(folder), **QUIET)
        trainer.validate(ImageClassifier(1000, 1e-3, photographs.resnet50()), data, verbose=False)
        report = partial(hint.report, hint.history[-1])
        jobs = {
            "handing them over": lambda: hint.publish(trainer, replace(report(), scalars={})),
            "the worker, beside the training": partial(hint.teardown, trainer, trainer.lightning_module, "validate"),
            "drawing them in place": lambda: log_pictures_and_tables(trainer.loggers, report(), prefix="", step=0),
            "the logger's own thread": trainer.logger.experiment.flush,
        }
        times = medians(jobs, 2 * options.rounds)
        trainer.logger.finalize("success")
    yield from (f"{name}: {1000 * taken:.0f} ms a snapshot" for name, taken in times.items())


def training(options: argparse.Namespace) -> Iterator[str]:
    """A timed part of an epoch; then validation runs, and steps of a trivial model, with and without the callback."""
    build, side, count = (models.resnet50, 224, 100_000) if ON_GPU else (models.resnet18, 64, 50_000)
    timed, shown = options.train_images or count, min(2500, 3 * options.images)
    photos = photographs.spread(photographs.find_photos(options.data)[0], options.images)
    images = torch.cat(
        [torch.nn.functional.interpolate(photographs.read(p)[0][None], side, mode="area") for p in photos]
    )
    data = TensorDataset(images.to(DEVICE), torch.tensor([photo.label for photo in photos], device=DEVICE))
    module = ImageClassifier(1000, 1e-3, build())
    validation = DataLoader(Subset(data, [place % len(data) for place in range(shown)]), 128)
    settings = {**QUIET, "precision": "bf16-mixed" if ON_GPU else "32-true"}
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(max_epochs=1, logger=TensorBoardLogger(folder), **settings)
        train = DataLoader(data, 128, sampler=RandomSampler(data, num_samples=timed))
        training_time = seconds(partial(trainer.fit, module, train)) * count / timed
        hint = HintCallback(hierarchy=IMAGENET, strict=True)
        trainers = {
            name: Trainer(callbacks=callbacks, logger=TensorBoardLogger(folder, name), inference_mode=False, **settings)
            for name, callbacks in {"without": [], "with": [hint]}.items()
        }
        jobs = {name: partial(own.validate, module, validation, verbose=False) for name, own in trainers.items()}
        times = medians(jobs, options.rounds)
        steps = medians({name: partial(idle_steps, name == "with", count // 128) for name in jobs}, options.rounds)
    epoch = training_time + times["without"]
    added = times["with"] - times["without"] + max(0, steps["with"] - steps["without"])
    yield f"{build.__name__}, {side} px, {count} training and {shown} validation images: {epoch:.1f} s an epoch"
    yield f"the callback adds {added:.2f} s, {added / epoch:.2%}"


def idle_steps(watched: bool, count: int) -> None:
    """Train where only the callback's hooks cost anything; validation is set for an epoch that never comes."""
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.Flatten(), torch.nn.Linear(8, 1000))
    batches = DataLoader(TensorDataset(torch.rand(count, 3, 2, 2), torch.zeros(count, dtype=torch.long)))
    callbacks = [HintCallback("net.0", IMAGENET)] * watched
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            max_epochs=1, check_val_every_n_epoch=2, callbacks=callbacks, default_root_dir=folder, **QUIET
        )
        trainer.fit(ImageClassifier(1000, 1e-3, net), batches, batches)


def scaling(options: argparse.Namespace) -> Iterator[str]:
    """Each size in a process of its own, for its peak memory."""
    usual = {"--images": 2 * options.images, "--concepts": 32, "--epochs": options.rounds}
    for grown in (None, *usual):
        flags = [str(part) for flag, value in usual.items() for part in (flag, value * (10 if flag == grown else 1))]
        command = [sys.executable, str(Path(__file__).with_name("scaling.py")), *flags]
        yield f"{' '.join(flags)}: {subprocess.check_output(command, text=True).splitlines()[-1]}"


def main() -> None:
    parts = {part.__name__: part for part in (collecting, shapley, pictures, training, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="imagenet-sample, as for paper.py")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--images", type=int, default=1000, help="how many of the photographs to use")
    parser.add_argument("--train-images", type=int, help="time only so many of an epoch's images, and scale up")
    parser.add_argument("--rows", type=int, default=20_000, help="for XGBoost")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the feature maps")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print(torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} threads", "torch", torch.__version__)
    for name in options.parts:
        print(f"\n{name}", *parts[name](options), sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
