"""Time the explorer on a long run of 3 layers x 1024 neurons x 100 concepts, beside TensorBoard's own first view.

python examples/benchmarks/explorer.py
"""

import argparse
import itertools
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from browsing import chromium, tensorboard
from playwright.sync_api import Browser, Frame, Page
from torch import nn

from hint_lightning import ConceptHierarchy, History, Snapshot, explain
from hint_lightning.language.naming.neuron_name import NeuronName, NeuronNames
from hint_lightning.reporting.explorer.offline import write_report
from hint_lightning.storage.snapshot import Stamp
from hint_lightning.storage.store import Series

VIEWPORT = {"width": 1440, "height": 900}

# Moves the slider, and resolves once the page has been painted for that snapshot.
MOVE = """async (value) => {
  const [slider, root] = ["input[type=range]", ".explorer"].map((name) => document.querySelector(name));
  const start = performance.now();
  slider.value = value;
  slider.dispatchEvent(new Event("input"));
  do await new Promise(requestAnimationFrame); while (root.ariaBusy === "true");
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now() - start;
}"""


def write_run(folder: Path, snapshots: int) -> None:
    """Analyse one random network, and store the result many times with noise added."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 1024, 16, 16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(1024, 90, 1))
    groups = {f"group {g}": [f"class {g}.{c}" for c in range(9)] for g in range(10)}
    hierarchy = ConceptHierarchy.from_dict(groups, [name for names in groups.values() for name in names])
    batches = [
        (nn.functional.interpolate(torch.rand(90, 3, 8, 8), 112, mode="bilinear"), torch.arange(90))
        for _ in range(min(20, 2 * snapshots))
    ]
    result = explain(model, batches, layers="1", hierarchy=hierarchy, concepts="all", progress=False).result
    names = {n: NeuronName((f"term {n}", f"term {n + 1}"), (0.5, 0.2), 0.4, is_clear=True) for n in result.neurons}
    result, history = replace(result, names=NeuronNames.from_names(names)), History()
    history.move_to(Series(folder / "run" / "hint", "hint"))
    for epoch in range(snapshots):
        layers = {}
        for layer in ("layer2", "layer3", "layer4"):
            scores = {name: values + 0.02 * torch.rand_like(values) for name, values in result.scores.items()}
            shapley = result.shapley * torch.randn_like(result.shapley).exp()
            layers[layer] = replace(result, layer=layer, shapley=shapley, scores=scores)
        history.append(Snapshot(layers, Stamp(epoch, 100 * epoch + 100, "fit")))


def time_slider(frame: Frame, snapshots: int) -> str:
    """With 100 snapshots, every move is to one that the page has not yet loaded."""
    found, places = [], (7 * step % snapshots for step in itertools.count())
    for view in ("Findings", "Emergence", "Shapley matrix", "Sankey", "Reliance"):
        frame.get_by_role("tab", name=view).click()
        times = [frame.evaluate(MOVE, next(places)) for _ in range(12)][1:]
        found.append(f"{view} {statistics.median(times):.0f} ms")
    return ", ".join(found)


def time_first_view(page: Page, address: str, inside: bool) -> Frame:
    start = time.perf_counter()
    page.goto(address, wait_until="commit")
    frame = page.wait_for_selector("iframe", timeout=120_000).content_frame() if inside else page.main_frame
    opened = time.perf_counter() if inside else start
    frame.wait_for_selector(".explorer[aria-busy=false] .tree", timeout=120_000)
    own = f", after {opened - start:.1f} s for TensorBoard itself" if inside else ""
    print(f"  first view: {time.perf_counter() - opened:.1f} s{own}")
    return frame


def measure(browser: Browser, address: str, snapshots: int, repeats: int, inside: bool) -> None:
    for _ in range(repeats):
        frame = time_first_view(browser.new_page(viewport=VIEWPORT), address, inside)
        print(f"  slider: {time_slider(frame, snapshots)}")
        frame.page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--snapshots", type=int, default=100, help="each takes 19 MB of temporary space")
    parser.add_argument("--repeats", type=int, default=3, help="how often to open each page")
    options = parser.parse_args()
    snapshots = options.snapshots
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        write_run(folder, snapshots)
        with tensorboard(folder) as address:
            print("the tab, as soon as the server answers")
            time_first_view(browser.new_page(viewport=VIEWPORT), f"{address}#concepts", inside=True).page.close()
            print("the tab, later")
            measure(browser, f"{address}#concepts", snapshots, options.repeats, inside=True)
        print(f"the file, {write_report([folder], folder / 'report.html').size / 1e6:.1f} MB")
        measure(browser, (folder / "report.html").as_uri(), snapshots, options.repeats, inside=False)


if __name__ == "__main__":
    main()
