"""Snapshots as files: one safetensors file each, with JSON in its header."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from hint_lightning.core.errors import StoreError, describe, listing
from hint_lightning.core.files import Place, inside, locate, name_of, open_file, walk, write_atomically
from hint_lightning.core.lineage import Origin
from hint_lightning.core.room import Reserve
from hint_lightning.core.snapshot import R, Record, Snapshot, Stamp

FORMAT_VERSION = 1
SUPERSEDED = "superseded"

_FILE = re.compile(r"(\w+)(?:\.([\w-]+))?-(\d{6,})\.safetensors")


@dataclass(frozen=True)
class Series:
    """The files of one callback in one run: ``<directory>/<method>[.<name>]-<number>.safetensors``."""

    directory: Place
    method: str
    name: str | None = None

    def files(self) -> list[Place]:
        """The snapshot files, oldest first."""
        return [inside(self.directory, name) for _, name in self._numbered()]

    def baseline_file(self) -> Place | None:
        """The baseline's file, if there is one. It has no number, as it is not in the sequence."""
        return self.place_of("baseline") if name_of(self.place_of("baseline")) in self._names() else None

    def place_of(self, number: str) -> Place:
        """Where the file with that number goes."""
        return inside(self.directory, f"{self.method}{f'.{self.name}' if self.name else ''}-{number}.safetensors")

    def next_file(self) -> Place:
        """Where the next snapshot goes."""
        number = max((number for number, _ in self._numbered()), default=-1) + 1
        return self.place_of(f"{number:06d}")

    def superseded(self) -> list["Series"]:
        """The series that were set aside from this folder."""
        folders = next((folders for _, folders, _ in walk(self.directory)), [])
        names = sorted(folder for folder in folders if folder.startswith(SUPERSEDED))
        return [replace(self, directory=inside(self.directory, name)) for name in names]

    def _names(self) -> list[str]:
        return next((files for _, _, files in walk(self.directory)), [])

    def _numbered(self) -> list[tuple[int, str]]:
        matches = map(_FILE.fullmatch, self._names())
        return sorted((int(m[3]), m[0]) for m in matches if m and m.group(1, 2) == (self.method, self.name))


@dataclass(frozen=True)
class StoredFile:
    """A snapshot's file, with what its header says."""

    path: Place
    stamp: Stamp
    origin: Origin

    @classmethod
    def read(cls, path: Place) -> "StoredFile":
        """Read the header alone."""
        with _header(path) as header:
            if "origin" not in header:
                return cls(path, _stamp(header), Origin.unmarked(header["stamp"]))
            fields = json.loads(header["origin"])
            return cls(path, _stamp(header), Origin(fields["run"], fields["leg"], fields["written"]))


def find_series(root: Place) -> list[Series]:
    """Find every series in or below a folder, leaving out those that a later run superseded."""
    found = set()
    for directory, folders, files in walk(locate(root)):
        folders[:] = [folder for folder in folders if not folder.startswith(SUPERSEDED)]
        found |= {Series(directory, m[1], m[2]) for file in files if (m := _FILE.fullmatch(file))}
    return sorted(found, key=lambda series: (series.directory, series.method, series.name or ""))


def only_series(root: Place, method: str, name: str | None = None) -> Series:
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


def write_snapshot(
    path: Place, snapshot: Snapshot[Any], origin: Origin | None = None, reserve: Reserve | None = None
) -> None:
    """Write a snapshot so that the file is either whole or absent, and only if that leaves the reserve free."""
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
    if origin is not None:  # not in the stamp, where released readers would refuse a field that they do not know
        header["origin"] = json.dumps(asdict(origin))
    _write(path, save(tensors, header), reserve)


def copy_snapshot(source: Place, target: Place, reserve: Reserve | None = None) -> None:
    """Copy a snapshot's file, with the care of `write_snapshot`."""
    with open_file(source) as file:
        _write(target, file.read(), reserve)


def read_snapshot(path: Place, result_type: type[R]) -> Snapshot[R]:
    """Read a snapshot. A local file's tensors are mapped, so those that go unused cost nothing."""
    from safetensors.torch import load, load_file

    with _header(path) as header, open_file(path) as file:
        whole = Record({}, load_file(path) if isinstance(path, Path) else load(file.read()))
        metas = enumerate(json.loads(header["results"]).items())
        results = {name: result_type.from_record(Record(meta, whole.under(index))) for index, (name, meta) in metas}
        return Snapshot(results, _stamp(header))


def _write(path: Place, content: bytes, reserve: Reserve | None) -> None:
    if reserve is not None:
        reserve.check(path.parent if isinstance(path, Path) else path, len(content))
    write_atomically(path, content)


def _stamp(header: dict[str, str]) -> Stamp:
    fields = json.loads(header["stamp"])
    return Stamp(**{**fields, "notes": tuple(fields["notes"])})


@contextmanager
def _header(path: Place) -> Iterator[dict[str, str]]:
    """Give the header of a file that is whole, without fetching the rest. Any fault in the block is a `StoreError`."""
    try:
        with open_file(path) as file:
            length = int.from_bytes(file.read(8), "little")
            entries = json.loads(file.read(min(length, 10**8)))  # safetensors' own limit
            size = file.seek(0, os.SEEK_END)
        header = entries.pop("__metadata__")
        if size != 8 + length + max((entry["data_offsets"][1] for entry in entries.values()), default=0):
            raise ValueError("its length is not the one in its header")
        if (version := int(header["format_version"])) > FORMAT_VERSION:
            raise StoreError(
                f"{name_of(path)} has format version {version}, and this hint_lightning reads up to {FORMAT_VERSION}. "
                f"Upgrade the package."
            )
        yield header
    except StoreError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise StoreError(f"{name_of(path)} is damaged or cannot be read ({describe(error)}).") from error
