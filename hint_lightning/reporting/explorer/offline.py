"""The explorer as one HTML file that needs no server and no network."""

import base64
import html
import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from hint_lightning.core.errors import ConfigurationError, StoreError, listing
from hint_lightning.reporting.explorer import STATIC
from hint_lightning.reporting.explorer.catalogue import Catalogue
from hint_lightning.reporting.explorer.encoding import packed_json
from hint_lightning.reporting.explorer.shown_run import Part
from hint_lightning.storage.files import write_atomically

MOST_COMPARISONS = 1000
_IMPORTED_PATH = re.compile(r'(?<= from ")\.[\w./]+\.js(?=";)')

Request = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Written:
    """What went into a file.

    Attributes:
        runs: How many.
        size: In bytes.
        problems: A message for each file that cannot be read, and each link that was not followed.
        left_out: How many parts of each kind did not fit.
        beyond_cap: How many comparisons there were beyond `MOST_COMPARISONS`.
        holds_images: Whether it shows any of the user's images.
    """

    runs: int
    size: int
    problems: list[str]
    left_out: Counter[str]
    beyond_cap: int = 0
    holds_images: bool = False


def write_report(logdirs: Sequence[Path], output: Path, *, max_mb: float = 50, images: bool = True) -> Written:
    """Write every run under some folders into one page.

    Curves and events always go in. If the rest does not fit into ``max_mb``, it is kept for evenly spread snapshots,
    and the page shows the nearest one. ``images=False`` leaves out all that shows the user's images.
    """
    catalogue = Catalogue(_folder_names(logdirs), exact=False, images=images)
    runs = catalogue.listing()
    if not runs["runs"]:
        raise StoreError(" ".join([f"Found no results under {listing(map(str, logdirs))}.", *runs["skipped"]]))
    overviews = {run["id"]: catalogue.part("overview", {"run": run["id"]}) for run in runs["runs"]}
    comparisons = [*_seed_comparisons(runs["runs"], overviews), *_run_comparisons(overviews)]

    head, _, tail = _page().rpartition("</body>")
    blocks = [head.encode(), _block(("runs", {}), runs | {"most_comparisons": MOST_COMPARISONS})]
    blocks += [_block(("overview", {"run": run}), overview) for run, overview in overviews.items()]
    ending = f"</body>{tail}".encode()
    room = int(max_mb * 1e6) - sum(map(len, blocks)) - len(ending)
    if room < 0:
        raise ConfigurationError(
            f"The page and the curves alone take {max_mb - room / 1e6:.1f} MB, and the limit is {max_mb:g} MB. "
            "Raise --max-mb, or give fewer runs."
        )
    left_out: Counter[str] = Counter()
    holds_images = False
    for requests in _by_priority(overviews, comparisons[:MOST_COMPARISONS]):
        for place, request in enumerate(requests):
            part = catalogue.part(*request)
            block = _block(request, part)
            if len(block) > room:
                left_out.update(name for name, _ in requests[place:])
                break
            blocks.append(block)
            room -= len(block)
            holds_images = holds_images or _holds_images(part)
    content = b"".join([*blocks, ending])
    write_atomically(output, content)

    problems = list(runs["skipped"])
    for run in runs["runs"]:
        problems += [f"{run['name']}: {text}" for text in _problems(overviews[run["id"]])]
    return Written(
        runs=len(overviews),
        size=len(content),
        problems=problems,
        left_out=left_out,
        beyond_cap=len(comparisons[MOST_COMPARISONS:]),
        holds_images=holds_images,
    )


def spread(count: int) -> list[int]:
    """Order ``range(count)`` so that every prefix covers it evenly: the last, the first, the middle, the quarters..."""
    order = [count - 1, 0][:count]
    gaps = [(0, count - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            order.append(middle)
            gaps += [(low, middle), (middle, high)]
    return order


def _folder_names(logdirs: Sequence[Path]) -> dict[Path, str]:
    """Name each folder by what sets its path apart."""
    for logdir in logdirs:
        if not logdir.expanduser().is_dir():
            raise ConfigurationError(f"{logdir} is not a folder.")
    folders = [logdir.expanduser().resolve() for logdir in logdirs]
    common = os.path.commonpath(folders)
    return {folder: "/".join(folder.relative_to(common).parts) for folder in folders}


def _holds_images(value: object) -> bool:
    """Say whether a part has a picture in it that is not a chart."""
    if isinstance(value, dict):
        return not value.get("is_chart") and any(map(_holds_images, value.values()))
    if isinstance(value, list):
        return any(map(_holds_images, value))
    return isinstance(value, str) and value.startswith("data:image/")


def _problems(overview: Part) -> list[str]:
    return [overview["problem"]] if "problem" in overview else overview["problems"]


def _by_priority(overviews: dict[str, Part], comparisons: list[Request]) -> list[list[Request]]:
    """Group the requests: what the page opens with, then the small parts, then the large ones."""
    ranked: list[tuple[int, Request]] = []
    circuits: list[Request] = []
    for run, overview in overviews.items():
        ranked += _snapshot_requests(run, overview)
        places = range(len(overview.get("circuits", ())))
        circuits += [("circuit", {"run": run, "place": place}) for place in reversed(places)]
    ranked.sort(key=lambda item: item[0])
    first = [request for rank, request in ranked if rank == 0]
    every_crop = [("crops", query) for name, query in first if name == "pictures"]  # the others have the top neurons'

    def later(*names: str) -> list[Request]:
        return [request for rank, request in ranked if rank > 0 and request[0] in names]

    return [
        first,
        comparisons,
        circuits,
        later("frame"),
        every_crop,
        later("matrix", "reliance"),
        later("pictures", "report"),
    ]


def _snapshot_requests(run: str, overview: Part) -> Iterator[tuple[int, Request]]:
    """Give each request with its snapshot's rank; 0 is the snapshot that the page opens with."""
    stamps = overview.get("stamps", ())
    if "scalars" in overview:
        for rank, snapshot in _ranked(stamps, overview["snapshots"]):
            yield rank, ("report", {"run": run, "snapshot": snapshot})
    for layer in overview.get("layers", ()):
        names = ["frame", "matrix", "pictures"]
        if layer["has_reliance"]:
            names.insert(2, "reliance")
        for (rank, snapshot), name in itertools.product(_ranked(stamps, layer["snapshots"]), names):
            yield rank, (name, {"run": run, "layer": layer["name"], "snapshot": snapshot})


def _ranked(stamps: Sequence[Part], on_curves: Sequence[int]) -> Iterable[tuple[int, int]]:
    """Rank the snapshots that have results: the newest of training, and then the others, evenly spread."""
    of_training = [index for index in on_curves if not stamps[index]["is_apart"]]
    newest = (of_training or on_curves)[-1:]
    order = dict.fromkeys([*newest, *spread(len(stamps))])
    return enumerate(index for index in order if not stamps[index]["failure"])


def _run_comparisons(overviews: dict[str, Part]) -> Iterator[Request]:
    """Pair every layer of every run with every other; layers of one name come first."""
    layers = [(run, layer["name"]) for run, overview in overviews.items() for layer in overview.get("layers", ())]
    pairs = sorted(itertools.permutations(layers, 2), key=lambda pair: pair[0][1] != pair[1][1])
    for (run, layer), (other, other_layer) in pairs:
        yield "comparison", {"run": run, "layer": layer, "other": other, "other_layer": other_layer}


def _seed_comparisons(runs: list[Part], overviews: dict[str, Part]) -> Iterator[Request]:
    """Pair the groups that the runs' names give, in each layer. A verdict needs two seeds on each side."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: run["id"]):
        for layer in overviews[run["id"]].get("layers", ()):
            groups[layer["name"]][run["group"]].append(run["id"])
    for layer, by_name in groups.items():
        for a, b in itertools.permutations([ids for ids in by_name.values() if len(ids) > 1], 2):
            yield "seeds", {"run": a[0], "layer": layer, "a": ",".join(a), "b": ",".join(b)}


def _block(request: Request, part: Part) -> bytes:
    key = html.escape(json.dumps(request))
    flag = " data-problem" if "problem" in part else ""
    return f'<script type="text/plain" data-request="{key}"{flag}>{packed_json(part)}</script>\n'.encode()


def _page() -> str:
    """Fill in the template. Modules become ``data:`` URLs, which can import each other only by a mapped name."""
    modules = {_module_name(path): _module_url(path) for path in sorted(STATIC.rglob("*.js"))}
    return Template((STATIC / "offline.html").read_text(encoding="utf-8")).substitute(
        style="\n".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.rglob("*.css"))),
        modules=json.dumps({"imports": modules}),
    )


def _module_name(path: Path) -> str:
    return f"explorer/{path.resolve().relative_to(STATIC.resolve()).as_posix()}"


def _module_url(path: Path) -> str:
    """Write a script as a URL, with mapped names in place of the relative paths that it imports."""
    source = path.read_text(encoding="utf-8")
    source = _IMPORTED_PATH.sub(lambda found: _module_name(path.parent / found[0]), source)
    return f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"
