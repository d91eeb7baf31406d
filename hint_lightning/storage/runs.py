"""Sort stored files into runs. A resumed run may span several folders, and a folder may hold several runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hint_lightning.core.errors import StoreError, listing
from hint_lightning.storage.files import Place, UnreachableError, follow_way
from hint_lightning.storage.lineage import Lineage, Origin
from hint_lightning.storage.store import Series, StoredFile, find_series

_SHORT_IDENTITY = 8


@dataclass
class Found:
    """The result of a search for files.

    Attributes:
        snapshots: Those of the sequence.
        baselines: Those of the baseline.
        problems: The error of each file or folder that could not be read.
    """

    snapshots: list[StoredFile] = field(default_factory=list)
    baselines: list[StoredFile] = field(default_factory=list)
    problems: list[StoreError] = field(default_factory=list)

    @property
    def baseline(self) -> StoredFile | None:
        """That of the earliest weights, as it was last taken."""
        return min(self.baselines, key=lambda file: (file.stamp.step, -file.origin.written), default=None)

    def raise_if_unreachable(self) -> None:
        """Raise if files may be missing only because the storage did not answer."""
        for problem in self.problems:
            if isinstance(problem, UnreachableError):
                raise problem


@dataclass(frozen=True)
class StoredRun:
    """One line of training, as the folder that it last wrote to shows it.

    Attributes:
        series: That folder.
        newest: Its last snapshot of training, or without one its last evaluation.
        found: All its files, with the snapshots in order.
    """

    series: Series
    newest: StoredFile
    found: Found

    @property
    def lineage(self) -> Lineage:
        """The training that led to its newest snapshot."""
        return _lineage_of(self.newest)

    def goes_on_from(self, other: "StoredRun") -> bool:
        """Say whether this is the other one, resumed. Two resumes of one checkpoint, side by side, are two runs."""
        origins = {file.origin for file in self.found.snapshots}
        is_same_run = self.lineage.is_related(other.newest.origin)
        if other.newest.origin in origins or (is_same_run and other.newest.stamp.stage != "fit"):
            return True
        began = min(origin.written for origin in origins if origin.stretch == self.lineage.stretch)
        if not is_same_run or began < other.newest.origin.written:
            return False
        has_its_start = any(origin.stretch == other.lineage.stretch for origin in origins)
        return has_its_start or self.newest.stamp.step > other.newest.stamp.step


def read_series(series: Series) -> Found:
    """Read the header of every file in one folder."""
    found = Found()
    found.snapshots = _read_headers(series.files(), found.problems)
    found.baselines = _read_headers(series.baseline_files(), found.problems)
    return found


def gather(lineage: Lineage, folders: Iterable[Series]) -> Found:
    """Find a lineage's files in some folders, in what was set aside from them, and in the folders that they name."""
    found = Found()
    waiting = list(dict.fromkeys(folders))
    for folder in waiting:
        try:
            contents = [read_series(series) for series in (folder, *folder.superseded())]
        except UnreachableError as error:
            found.problems.append(error)
            continue
        for content in contents:
            own = [file for file in content.snapshots if lineage.holds(file.origin, file.stamp)]
            found.snapshots += own
            for file in content.baselines:
                if lineage.is_related(file.origin) or (own and not file.origin.is_stored):
                    found.baselines.append(file)
            found.problems += [problem for problem in content.problems if isinstance(problem, UnreachableError)]
            for file in own[-1:]:
                waiting += [named for named in _folders_named_by(file, folder) if named not in waiting]
    found.snapshots = sorted(_one_file_each(found.snapshots), key=lambda file: (file.stamp.step, file.origin.written))
    return found


def runs_in(series: Series) -> tuple[list[StoredRun], list[StoreError]]:
    """The runs that wrote to a folder, the newest first, and the error of each file there that cannot be read."""
    content = read_series(series)
    # A file that names no run is taken for a part of every run, so it leads one only where there are no others.
    candidates = [file for file in content.snapshots if file.origin.is_stored] or content.snapshots
    leaders: list[StoredFile] = []
    training = [file for file in candidates if file.stamp.stage == "fit"]
    for file in [*reversed(training), *reversed(candidates)]:
        if not any(_belongs(file, newest) for newest in leaders):
            leaders.append(file)
    runs = [_run_of(newest, series, content) for newest in leaders]
    return _without_resumed(runs), content.problems


def only_run(root: Place, method: str, name: str | None = None, identity: str | None = None) -> StoredRun:
    """Find the one run of a method in or below a folder, or the one whose identity starts as given."""
    runs: list[StoredRun] = []
    problems: list[StoreError] = []
    for series, last in _newest_first(_series_of(root, method, name)):
        is_held = last is not None and any(last.origin in _origins(run, series) for run in runs)
        if identity is None and is_held:  # spares reading each folder of a run that was resumed often
            continue
        own_runs, own_problems = runs_in(series)
        runs += own_runs
        problems += own_problems
    if not runs:
        raise StoreError(" ".join(map(str, problems)))
    runs = _without_resumed(runs)
    chosen = [run for run in runs if _is_called(run, identity)]
    if len(chosen) == 1:
        return chosen[0]
    choices = listing(_how_to_open(run, runs) for run in sorted(runs, key=lambda run: str(run.series.directory)))
    if not chosen:
        raise StoreError(f"Found no run {identity!r} under {root}. There are: {choices}.")
    raise StoreError(f"Found several runs under {root}: {choices}. Give load_history the folder, name= or run= of one.")


def short_identity(run: StoredRun, others: Sequence[StoredRun]) -> str:
    """What to pass as ``run=``, to tell a run from the others."""
    is_shared = sum(other.lineage.run == run.lineage.run for other in others) > 1
    identity = run.lineage.stretch if is_shared else run.lineage.run
    return identity[:_SHORT_IDENTITY]


def _read_headers(paths: Iterable[Place], problems: list[StoreError]) -> list[StoredFile]:
    files = []
    for path in paths:
        try:
            files.append(StoredFile.read(path))
        except StoreError as error:
            problems.append(error)
    return files


def _lineage_of(file: StoredFile) -> Lineage:
    earlier = {} if file.past is None else file.past.stretches
    return Lineage(file.origin.run, file.origin.stretch, earlier)


def _folders_named_by(file: StoredFile, home: Series) -> list[Series]:
    ways = [] if file.past is None else file.past.folders
    return [home.at(follow_way(home.directory, way)) for way in ways]


def _belongs(file: StoredFile, newest: StoredFile) -> bool:
    """Say whether a file is in the history that ends with another in its folder."""
    if not file.origin.is_stored or not newest.origin.is_stored:
        return True
    if newest.past is None or file.stamp.stage != "fit":
        return _lineage_of(newest).is_related(file.origin)
    return _lineage_of(newest).holds(file.origin, file.stamp)


def _run_of(newest: StoredFile, series: Series, content: Found) -> StoredRun:
    """Put together the history that ends with a file. Other folders are searched only if it says so, or has gaps."""
    lineage = _lineage_of(newest)
    found = Found(problems=list(content.problems))
    found.snapshots = _one_file_each(file for file in content.snapshots if _belongs(file, newest))
    for file in content.baselines:
        if lineage.is_related(file.origin) or not file.origin.is_stored or not newest.origin.is_stored:
            found.baselines.append(file)
    if (newest.past is not None and newest.past.folders) or _count_missing(newest, found) > 0:
        elsewhere = gather(lineage, [series.home(), *_folders_named_by(newest, series.home())])
        here = {file.origin for file in found.snapshots}
        found.snapshots[:0] = [file for file in elsewhere.snapshots if file.origin not in here]
        found.baselines += elsewhere.baselines
        found.problems += elsewhere.problems
    found.snapshots = _in_order(found.snapshots, newest)
    missing = _count_missing(newest, found) - len(found.problems)
    if missing > 0:
        folders = [str(folder.directory) for folder in (series, *_folders_named_by(newest, series.home()))]
        message = f"This run lacks {missing} of its earlier snapshots. They were in {listing(folders)}."
        found.problems.append(StoreError(message))
    return StoredRun(series, newest, found)


def _count_missing(newest: StoredFile, found: Found) -> int:
    if newest.past is None:
        return 0
    before = [file for file in found.snapshots if file.stamp.stage == "fit" and file.origin != newest.origin]
    return newest.past.snapshots - len(before)


def _one_file_each(files: Iterable[StoredFile]) -> list[StoredFile]:
    """Keep each snapshot's first file, unless that is light and a later one is full."""
    kept: dict[Origin, StoredFile] = {}
    for file in files:
        first = kept.setdefault(file.origin, file)
        if first.is_light and not file.is_light:
            kept[file.origin] = file
    return list(kept.values())


def _in_order(files: list[StoredFile], newest: StoredFile) -> list[StoredFile]:
    """Sort the training by step. Evaluations that came after it stay at the end, whatever checkpoint they are of."""
    if newest.stamp.stage != "fit":
        return files
    end = 1 + [file.origin for file in files].index(newest.origin)
    return sorted(files[:end], key=lambda file: file.stamp.step) + files[end:]


def _without_resumed(runs: list[StoredRun]) -> list[StoredRun]:
    """Leave out each run that another goes on from. The newest training comes first."""
    kept: list[StoredRun] = []
    for run in sorted(runs, key=lambda run: (_recency(run.newest), len(run.found.snapshots)), reverse=True):
        if not any(_is_same_callback(later, run.series) and later.goes_on_from(run) for later in kept):
            kept.append(run)
    return kept


def _recency(file: StoredFile | None) -> tuple[bool, int, int]:
    if file is None:
        return False, 0, 0
    return file.stamp.stage == "fit", file.origin.written, file.stamp.step


def _is_same_callback(run: StoredRun, series: Series) -> bool:
    return run.series.name == series.name


def _origins(run: StoredRun, series: Series) -> set[Origin]:
    return {file.origin for file in run.found.snapshots} if _is_same_callback(run, series) else set()


def _series_of(root: Place, method: str, name: str | None) -> list[Series]:
    """A callback's series below a folder. Without a name, any callback's will do if none is unnamed."""
    every = [series for series in find_series(root) if series.method == method]
    found = [series for series in every if series.name == name]
    if not found and name is None:
        found = every
    if found:
        return found
    message = f"Found no {method} results named {name!r}" if name else f"Found no {method} results"
    message += f" under {root}."
    if every:
        message += f" There are: {listing(map(_describe, every))}."
    raise StoreError(message)


def _newest_first(every: list[Series]) -> list[tuple[Series, StoredFile | None]]:
    """Give each series with its last file, if that can be read."""
    pairs = []
    for series in reversed(every):
        last = _read_headers(series.files()[-1:], problems=[])
        pairs.append((series, last[0] if last else None))
    return sorted(pairs, key=lambda pair: _recency(pair[1]), reverse=True)


def _is_called(run: StoredRun, identity: str | None) -> bool:
    return identity is None or run.lineage.run.startswith(identity) or run.lineage.stretch.startswith(identity)


def _describe(series: Series) -> str:
    return f"{series.directory} (name={series.name})" if series.name else str(series.directory)


def _how_to_open(run: StoredRun, runs: Sequence[StoredRun]) -> str:
    neighbours = [other for other in runs if other.series == run.series]
    if len(neighbours) == 1:
        return _describe(run.series)
    return f"{_describe(run.series)} (run={short_identity(run, neighbours)})"
