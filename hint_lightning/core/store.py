"""Snapshots on disk: one safetensors file each, with JSON in its header."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from hint_lightning.core.errors import StoreError, describe, listing
from hint_lightning.core.snapshot import R, Record, Snapshot, Stamp

FORMAT_VERSION = 1
SET_ASIDE = "superseded"

_FILE = re.compile(r"(hint|causal|bottleneck|min_entropy)(?:\.([\w-]+))?-(\d{6,})\.safetensors")


@dataclass(frozen=True)
class Series:
    """The files of one callback in one run: ``<directory>/<method>[.<name>]-<number>.safetensors``."""

    directory: Path
    method: str
    name: str | None = None

    def files(self) -> list[Path]:
        """The snapshot files, oldest first."""
        return [path for _, path in self._numbered()]

    def next_file(self) -> Path:
        """Where the next snapshot goes."""
        number = max((number for number, _ in self._numbered()), default=-1) + 1
        return self.directory / f"{self.method}{f'.{self.name}' if self.name else ''}-{number:06d}.safetensors"

    def _numbered(self) -> list[tuple[int, Path]]:
        matches = ((_FILE.fullmatch(path.name), path) for path in self.directory.glob(f"{self.method}*"))
        return sorted((int(m[3]), path) for m, path in matches if m and m.group(1, 2) == (self.method, self.name))


def find_series(root: str | Path) -> list[Series]:
    """Find every series in or below a folder, leaving out those that a later run set aside."""
    found = set()
    for directory, folders, files in os.walk(Path(root).expanduser()):
        folders[:] = [folder for folder in folders if not folder.startswith(SET_ASIDE)]
        found |= {Series(Path(directory), m[1], m[2]) for file in files if (m := _FILE.fullmatch(file))}
    return sorted(found, key=lambda series: (series.directory, series.method, series.name or ""))


def only_series(root: str | Path, method: str, name: str | None = None) -> Series:
    """Find the one series of a method in or below a folder."""
    every = [series for series in find_series(root) if series.method == method]
    found = [series for series in every if series.name == name] or ([] if name else every)
    if len(found) == 1:
        return found[0]
    choices = listing(f"{s.directory}{f' (name={s.name})' if s.name else ''}" for s in found or every)
    if found:
        raise StoreError(f"Found several runs under {root}: {choices}. Give the folder or the name of one.")
    named = f" named {name!r}" if name else ""
    raise StoreError(f"Found no {method} results{named} under {root}." + (f" There are: {choices}." if every else ""))


def write_snapshot(path: Path, snapshot: Snapshot[Any]) -> None:
    """Write a snapshot so that the file is either whole or absent."""
    from safetensors.torch import save  # late, as TensorBoard lists the series at its start and must not wait for torch

    records = {name: result.to_record() for name, result in snapshot.items()}
    tensors = {
        f"{index}/{key}": tensor.detach().cpu().contiguous().clone()  # safetensors refuses shared memory
        for index, record in enumerate(records.values())
        for key, tensor in record.tensors.items()
    }
    header = {
        "format_version": str(FORMAT_VERSION),
        "stamp": json.dumps(asdict(snapshot.stamp)),
        "results": json.dumps({name: record.meta for name, record in records.items()}),
    }
    write_atomically(path, save(tensors, header))


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside the target, then rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_stamp(path: Path) -> Stamp:
    """Read a snapshot's stamp alone."""
    with _opened(path) as file:
        return _stamp(file.metadata())


def read_snapshot(path: Path, result_type: type[R]) -> Snapshot[R]:
    """Read a snapshot. Tensors are mapped from the file, so those that go unused cost nothing."""
    with _opened(path) as file:
        header, keys, results = file.metadata(), file.keys(), {}
        for index, (name, meta) in enumerate(json.loads(header["results"]).items()):
            tensors = {key.partition("/")[2]: file.get_tensor(key) for key in keys if key.startswith(f"{index}/")}
            results[name] = result_type.from_record(Record(meta, tensors))
        return Snapshot(results, _stamp(header))


def _stamp(header: dict[str, str]) -> Stamp:
    fields = json.loads(header["stamp"])
    return Stamp(**{**fields, "notes": tuple(fields["notes"])})


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            version = int(file.metadata()["format_version"])
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{path.name} has format version {version}, and this hint_lightning reads up to {FORMAT_VERSION}. "
                    f"Upgrade the package."
                )
            yield file
    except StoreError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise StoreError(f"{path.name} is damaged or cannot be read ({describe(error)}).") from error
