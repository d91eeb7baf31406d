"""Fine-tune a pretrained ResNet-18 on 800 images in four ways, and check the layers' verdicts and the advice.

    python examples/benchmarks/freezing.py DATA/tiny-imagenet-20 --cache weights

Parts: ``recipes`` sets each run's probes beside scikit-learn's, and tries a new head. ``nulls`` counts the verdicts
where nothing has changed. ``cost`` sets the time for all stages beside that of a validation pass.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from hint_lightning import History, Snapshot, explain
from hint_lightning.data.folders import image_folder
from hint_lightning.hint.history.layer_changes import layer_changes_between
from hint_lightning.hint.measures.pooled import Pooled
from hint_lightning.hint.pipeline.profiling import ProfileEvidence, make_profile
from hint_lightning.hint.result.profile import Profile
from hint_lightning.reporting.hint import layer_scalars
from hint_lightning.storage.snapshot import Stamp

STAGES = ("act1", "layer1", "layer2", "layer3", "layer4")
UP_TO_LAYER3 = ("conv1", "bn1", "layer1", "layer2", "layer3")
RECIPES = {  # the learning rate, and what is frozen
    "all": (1e-3, ()),
    "upto3": (1e-3, UP_TO_LAYER3),
    "head": (1e-3, (*UP_TO_LAYER3, "layer4")),
    "slow": (1e-4, ()),
}
TRAINING_IMAGES = 800
EPOCHS = 2
BATCH = 32


def in_memory(data: Dataset) -> TensorDataset:
    return TensorDataset(*next(iter(DataLoader(data, len(data)))))


def pretrained() -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=20)


def fine_tuned(recipe: str, seed: int, train: TensorDataset, cache: Path | None) -> nn.Module:
    torch.manual_seed(seed)
    net = pretrained()
    file = cache / f"{recipe}-{seed}.pt" if cache else None
    if file and file.exists():
        net.load_state_dict(torch.load(file))
        return net.eval()
    rate, frozen = RECIPES[recipe]
    for name in frozen:
        net.get_submodule(name).requires_grad_(False).eval()  # eval() keeps BatchNorm's statistics
    optimizer = torch.optim.Adam([weight for weight in net.parameters() if weight.requires_grad], rate)
    for _ in range(EPOCHS):
        for images, labels in DataLoader(train, BATCH, shuffle=True):
            optimizer.zero_grad()
            functional.cross_entropy(net(images), labels).backward()
            optimizer.step()
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(net.state_dict(), file)
    return net.eval()


@torch.no_grad()
def averages(net: nn.Module, data: TensorDataset, timer: list[float] | None = None) -> dict[str, Tensor]:
    """Each stage's average output for each image. ``timer`` collects the seconds that the averaging takes."""
    found: dict[nn.Module, list[Tensor]] = {net.get_submodule(name): [] for name in STAGES}

    def keep(module: nn.Module, _inputs: object, output: Tensor) -> None:
        start = time.process_time()
        found[module].append(output.mean((2, 3)))
        if timer is not None:
            timer.append(time.process_time() - start)

    hooks = [module.register_forward_hook(keep) for module in found]
    for images, _ in DataLoader(data, 64):
        net(images)
    for hook in hooks:
        hook.remove()
    return dict(zip(STAGES, map(torch.cat, found.values()), strict=True))


def peer() -> Pipeline:
    return make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 11)))


def profile_of(features: dict[str, Tensor], labels: Tensor) -> Profile:
    numbers = torch.arange(len(labels))
    marks = torch.ones(len(labels), 8)
    rows = {name: Pooled(numbers, own, labels[:, None], marks) for name, own in features.items()}
    return make_profile(ProfileEvidence(rows), [], seed=0)


class Study:
    """The data, and the network before any training."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.folder = image_folder(options.data / "train", 64)
        self.val = in_memory(image_folder(options.data / "val", 64))
        self.val.classes = self.folder.classes
        self.labels = self.val.tensors[1]
        self.start = pretrained().eval()
        self.features = averages(self.start, self.val)

    def training_images(self, seed: int) -> TensorDataset:
        torch.manual_seed(seed)
        return in_memory(Subset(self.folder, torch.randperm(len(self.folder))[:TRAINING_IMAGES].tolist()))

    def snapshot(self, net: nn.Module, stamp: Stamp) -> Snapshot:
        return Snapshot(explain(net, DataLoader(self.val, 64), permutations=4, progress=False), stamp)

    def recipes(self) -> None:
        baseline = self.snapshot(self.start, Stamp(stage="fit"))
        for name in STAGES[-2:]:
            theirs = cross_val_score(peer(), self.features[name], self.labels).mean()
            print(f"start {name}: ours {Profile.of(baseline).layers[name].score:.3f}, scikit-learn {theirs:.3f}")
        for seed in range(self.options.seeds):
            train = self.training_images(seed)
            for recipe in self.options.recipes:
                net = fine_tuned(recipe, seed, train, self.options.cache)
                history = History()
                history.baseline = baseline
                history.append(self.snapshot(net, Stamp(EPOCHS - 1, EPOCHS * TRAINING_IMAGES // BATCH, "fit")))
                print(f"\n=== {recipe}, seed {seed}\n{history.summary()}")
                features = averages(net, self.val)
                changes = history.layer_changes()
                for name in STAGES[-2:]:
                    theirs = cross_val_score(peer(), features[name], self.labels).mean()
                    change = changes[name]
                    figures = f"ours {change.after:.3f}, scikit-learn {theirs:.3f}, p {change.p_value:.0e}"
                    print(f"{recipe} {name}: {change.verdict}, {figures}")
                best = max(changes, key=lambda name: changes[name].after)
                head = peer().fit(averages(net, train)[best], train.tensors[1])
                print(f"{recipe}: a new head on {best} has {head.score(features[best], self.labels):.3f}", flush=True)

    def nulls(self) -> None:
        tuned = averages(fine_tuned("all", 0, self.training_images(0), self.options.cache), self.val)

        def noisy() -> Profile:
            own = {name: rows + rows.std(0) * torch.randn_like(rows) / 2 for name, rows in self.features.items()}
            return profile_of(own, self.labels)

        def shuffled() -> tuple[Profile, Profile]:
            labels = self.labels[torch.randperm(len(self.labels))]
            return profile_of(self.features, labels), profile_of(tuned, labels)

        for name, pair in {"independent noise": lambda: (noisy(), noisy()), "shuffled labels": shuffled}.items():
            wrong = 0
            for _ in range(self.options.nulls):
                verdicts = {change.verdict for change in layer_changes_between(*pair()).values()}
                wrong += bool(verdicts & {"stronger", "weaker"})
            print(f"{name}: {wrong} of {self.options.nulls} runs have a layer that is stronger or weaker", flush=True)

    def cost(self) -> None:
        first = profile_of(self.features, self.labels)
        averaging: list[float] = []
        start = time.process_time()
        features = averages(self.start, self.val, averaging)
        passed = time.process_time()
        layer_scalars(Snapshot({}, shared=profile_of(features, self.labels).to_record()), first)
        added = time.process_time() - passed + sum(averaging)
        plain = passed - start - sum(averaging)
        print(f"all stages add {added:.2f} s to a pass of {plain:.2f} s: {added / plain:.3f} times")


def main() -> None:
    parts = ["recipes", "nulls", "cost"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the trained weights")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--recipes", nargs="+", choices=list(RECIPES), default=list(RECIPES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--nulls", type=int, default=200)
    options = parser.parse_args()
    study = Study(options)
    for part in options.parts:
        getattr(study, part)()


if __name__ == "__main__":
    main()
