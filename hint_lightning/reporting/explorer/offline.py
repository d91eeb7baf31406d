"""The explorer as one HTML file that needs no server and no network."""

import base64
import html
import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from hint_lightning.core.errors import ConfigurationError, StoreError, listing
from hint_lightning.core.files import write_atomically
from hint_lightning.reporting.explorer import STATIC
from hint_lightning.reporting.explorer.catalogue import Catalogue
from hint_lightning.reporting.explorer.encoding import packed_json
from hint_lightning.reporting.explorer.stored_run import Part

MOST_COMPARISONS = 1000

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
    """

    runs: int
    size: int
    problems: list[str]
    left_out: Counter[str]
    beyond_cap: int = 0


def write_report(logdirs: Sequence[Path], output: Path, *, max_mb: float = 50) -> Written:
    """Write every run under some folders into one page.

    Curves and events always go in. If the rest does not fit into ``max_mb``, it is kept for evenly spread snapshots,
    and the page shows the nearest one.
    """
    catalogue = Catalogue(_named(logdirs), exact=False)
    runs = catalogue.listing()
    if not runs["runs"]:
        raise StoreError(" ".join([f"Found no results under {listing(map(str, logdirs))}.", *runs["skipped"]]))
    overviews = {run["id"]: catalogue.part("overview", {"run": run["id"]}) for run in runs["runs"]}
    head, _, tail = _page().rpartition("</body>")
    comparisons = [*_groups_of_seeds(runs["runs"], overviews), *_comparisons(overviews)]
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
    for requests in _by_priority(overviews, comparisons[:MOST_COMPARISONS]):
        for place, request in enumerate(requests):
            block = _block(request, catalogue.part(*request))
            if len(block) > room:
                left_out.update(name for name, _ in requests[place:])
                break
            blocks.append(block)
            room -= len(block)
    content = b"".join([*blocks, ending])
    write_atomically(output, content)
    problems = [f"{run['name']}: {text}" for run in runs["runs"] for text in _problems(overviews[run["id"]])]
    return Written(
        len(overviews), len(content), [*runs["skipped"], *problems], left_out, len(comparisons[MOST_COMPARISONS:])
    )


def spread(count: int) -> list[int]:
    """Order ``range(count)`` so that every prefix covers it evenly: the last, the first, the middle, the quarters..."""
    order, gaps = [count - 1, 0][:count], [(0, count - 1)]
    for low, high in gaps:
        if high - low > 1:
            order.append(middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]
    return order


def _named(logdirs: Sequence[Path]) -> dict[Path, str]:
    """Name each folder by what sets its path apart."""
    for logdir in logdirs:
        if not logdir.expanduser().is_dir():
            raise ConfigurationError(f"{logdir} is not a folder.")
    folders = [logdir.expanduser().resolve() for logdir in logdirs]
    common = os.path.commonpath(folders)
    return {folder: "/".join(folder.relative_to(common).parts) for folder in folders}


def _problems(overview: Part) -> list[str]:
    return [overview["problem"]] if "problem" in overview else overview["problems"]


def _by_priority(overviews: dict[str, Part], comparisons: list[Request]) -> list[list[Request]]:
    """Group the requests: what the page opens with, then the small parts, then the large ones."""
    ranked = sorted(
        (item for run, overview in overviews.items() for item in _snapshot_requests(run, overview)),
        key=lambda item: item[0],
    )
    later = [request for rank, request in ranked if rank]
    first = [request for rank, request in ranked if not rank]
    circuits = [
        ("circuit", {"run": run, "place": place})
        for run, overview in overviews.items()
        for place in reversed(range(len(overview.get("circuits", ()))))
    ]
    every_crop = [("crops", query) for name, query in first if name == "pictures"]  # the others have the top neurons'
    return [
        first,
        comparisons,
        circuits,
        [request for request in later if request[0] == "frame"],
        every_crop,
        *([r for r in later if r[0] in names] for names in (["matrix", "reliance"], ["pictures", "report"])),
    ]


def _snapshot_requests(run: str, overview: Part) -> Iterator[tuple[int, Request]]:
    """Give each request with its snapshot's rank; 0 is the snapshot that the page opens with."""
    stamps = overview.get("stamps", ())
    if "scalars" in overview:
        for rank, snapshot in _ranked(stamps, overview["snapshots"]):
            yield rank, ("report", {"run": run, "snapshot": snapshot})
    for layer in overview.get("layers", ()):
        names = ["frame", "matrix", *["reliance"] * layer["has_reliance"], "pictures"]
        for (rank, snapshot), name in itertools.product(_ranked(stamps, layer["snapshots"]), names):
            yield rank, (name, {"run": run, "layer": layer["name"], "snapshot": snapshot})


def _ranked(stamps: Sequence[Part], on_curves: Sequence[int]) -> Iterable[tuple[int, int]]:
    last = [index for index in on_curves if not stamps[index]["is_apart"]][-1:] or on_curves[-1:]
    return enumerate(index for index in dict.fromkeys([*last, *spread(len(stamps))]) if not stamps[index]["failure"])


def _comparisons(overviews: dict[str, Part]) -> Iterator[Request]:
    """Pair every layer of every run with every other; layers of one name come first."""
    layers = [(run, layer["name"]) for run, overview in overviews.items() for layer in overview.get("layers", ())]
    for mine, theirs in sorted(itertools.permutations(layers, 2), key=lambda pair: pair[0][1] != pair[1][1]):
        yield "comparison", {"run": mine[0], "layer": mine[1], "other": theirs[0], "other_layer": theirs[1]}


def _groups_of_seeds(runs: list[Part], overviews: dict[str, Part]) -> Iterator[Request]:
    """Pair the groups that the runs' names give, in each layer. A verdict needs two seeds on each side."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: run["id"]):
        for layer in overviews[run["id"]].get("layers", ()):
            groups[layer["name"]][run["group"]].append(run["id"])
    for layer, by_name in groups.items():
        for a, b in itertools.permutations([ids for ids in by_name.values() if len(ids) > 1], 2):
            yield "seeds", {"run": a[0], "layer": layer, "a": ",".join(a), "b": ",".join(b)}


def _block(request: Request, part: Part) -> bytes:
    key, mark = html.escape(json.dumps(request)), " data-problem" * ("problem" in part)
    return f'<script type="text/plain" data-request="{key}"{mark}>{packed_json(part)}</script>\n'.encode()


def _page() -> str:
    """Fill in the template. Modules become ``data:`` URLs, which can import each other only by a mapped name."""
    modules = {
        f"explorer/{path.name}": _script_url(path.read_text(encoding="utf-8").replace('from "./', 'from "explorer/'))
        for path in sorted(STATIC.glob("*.js"))
    }
    return Template((STATIC / "offline.html").read_text(encoding="utf-8")).substitute(
        style="\n".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.glob("*.css"))),
        modules=json.dumps({"imports": modules}),
    )


def _script_url(source: str) -> str:
    return f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"
