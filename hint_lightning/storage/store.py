"""Snapshots as files: one safetensors file each, with JSON in its header. No file is ever replaced."""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

from safetensors import SafetensorError

from hint_lightning.core.errors import StoreError, describe
from hint_lightning.storage.compression import compress_all, compress_exponents, decompress_all, decompress_exponents
from hint_lightning.storage.disk_space import Reserve
from hint_lightning.storage.files import (
    Place,
    UnreachableError,
    folder_of,
    inside,
    list_folder,
    locate,
    name_of,
    read_file,
    walk,
    write_new,
)
from hint_lightning.storage.lineage import Origin, Past
from hint_lightning.storage.snapshot import R, Record, Snapshot, Stamp, lightened, without_images

FORMAT_VERSION = 2
SUPERSEDED = "superseded"

_SNAPSHOT_NAME = re.compile(r"(?P<method>\w+)(?:\.(?P<name>[\w-]+))?-(?P<number>\d{6,})\.safetensors")
_BASELINE_NAME = re.compile(r"(?P<method>\w+)(?:\.(?P<name>[\w-]+))?-baseline(?P<number>\d*)\.safetensors")
_LONGEST_HEADER = 10**8  # safetensors' own limit
_BLANK_CHECKSUM = "00000000 00000000"
_MOST_TAKEN_NAMES = 100


@dataclass(frozen=True)
class Series:
    """The files of one callback in one folder: ``<directory>/<method>[.<name>]-<number>.safetensors``."""

    directory: Place
    method: str
    name: str | None = None

    def files(self) -> list[Place]:
        """The snapshot files, oldest first."""
        return [inside(self.directory, name) for _, name in self._numbered(_SNAPSHOT_NAME)]

    def baseline_files(self) -> list[Place]:
        """The baseline's files, oldest first. There are several if it was taken again."""
        return [inside(self.directory, name) for _, name in self._numbered(_BASELINE_NAME)]

    def add(self, make_file: Callable[[Place], object], *, is_baseline: bool = False) -> Place:
        """Make the next file. If that raises `FileExistsError`, another job was quicker, and the number goes up."""
        pattern = _BASELINE_NAME if is_baseline else _SNAPSHOT_NAME
        first = max((number + 1 for number, _ in self._numbered(pattern)), default=0)
        for number in range(first, first + _MOST_TAKEN_NAMES):
            place = self._place(f"baseline{number or ''}" if is_baseline else f"{number:06d}")
            try:
                make_file(place)
            except FileExistsError:
                continue
            return place
        raise StoreError(f"Cannot make a file in {self.directory}: every name is taken, or it is no folder.")

    def at(self, directory: Place) -> Self:
        """The same callback's files in another folder."""
        return replace(self, directory=directory)

    def superseded(self) -> list[Self]:
        """The series that were set aside from this folder."""
        folders, _ = list_folder(self.directory)
        return [self.at(inside(self.directory, name)) for name in folders if name.startswith(SUPERSEDED)]

    def home(self) -> Self:
        """Where these files were written, before they were set aside."""
        if name_of(self.directory).startswith(SUPERSEDED):
            return self.at(folder_of(self.directory))
        return self

    def _place(self, ending: str) -> Place:
        start = f"{self.method}.{self.name}" if self.name else self.method
        return inside(self.directory, f"{start}-{ending}.safetensors")

    def _numbered(self, pattern: re.Pattern[str]) -> list[tuple[int, str]]:
        numbered = []
        for name in list_folder(self.directory)[1]:
            match = pattern.fullmatch(name)
            if match and match["method"] == self.method and match["name"] == self.name:
                numbered.append((int(match["number"] or 0), name))
        return sorted(numbered)


@dataclass(frozen=True)
class StoredFile:
    """A snapshot's file, with what its header says.

    Attributes:
        path: Where it is.
        stamp: Its snapshot's stamp.
        origin: Its snapshot's identity.
        past: None in format 1.
        is_light: Whether it holds only what most snapshots of a long run keep, compressed.
        allows_images: False if it was written with ``show_images="nowhere"``.
        has_digests: Whether its header was read, and says that `read_digests` will find some.
    """

    path: Place
    stamp: Stamp
    origin: Origin
    past: Past | None = None
    is_light: bool = False
    allows_images: bool = True
    has_digests: bool = False

    @classmethod
    def read(cls, path: Place) -> "StoredFile":
        """Read the header alone."""
        with _reading(path):
            header = _parse_header(path, *read_file(path, _start_and_size))
            if "origin" in header:
                fields = json.loads(header["origin"])
                origin = Origin(run=fields["run"], stretch=fields["leg"], written=fields["written"])
            else:
                origin = Origin.from_stamp(header["stamp"])
            past = Past(**json.loads(header["past"])) if "past" in header else None
            return cls(
                path=path,
                stamp=_stamp(header),
                origin=origin,
                past=past,
                is_light="light" in header,
                allows_images="no_images" not in header,
                has_digests="digests" in header,
            )

    def check(self) -> None:
        """Read the whole file, and raise a `StoreError` if it is not as it was written."""
        with _reading(self.path):
            _read_checked(self.path)


@dataclass(frozen=True)
class Digests:
    """The small records that a file holds apart, with its snapshot's stamp and whether it has a shared record."""

    records: dict[str, Record]
    stamp: Stamp
    has_shared: bool


def find_series(root: Place) -> list[Series]:
    """Find every series in or below a folder, leaving out those that a later run superseded."""
    found = set()
    for directory, folders, files in walk(locate(root)):
        folders[:] = [folder for folder in folders if not folder.startswith(SUPERSEDED)]
        for match in filter(None, map(_SNAPSHOT_NAME.fullmatch, files)):
            found.add(Series(directory, match["method"], match["name"]))
    return sorted(found, key=lambda series: (series.directory, series.method, series.name or ""))


def encode_snapshot(
    snapshot: Snapshot[Any],
    origin: Origin | None = None,
    past: Past | None = None,
    digests: dict[str, Record] | None = None,
    *,
    is_light: bool = False,
    allows_images: bool = True,
) -> bytes:
    """Make the content of a snapshot's file. The checksum is a CRC-32 of the header, and one of the tensors."""
    header = {"format_version": str(FORMAT_VERSION), "stamp": json.dumps(asdict(snapshot.stamp))}
    if origin is not None:
        header["origin"] = json.dumps({"run": origin.run, "leg": origin.stretch, "written": origin.written})
    if past is not None:
        header["past"] = json.dumps(asdict(past))
    if not allows_images:
        header["no_images"] = "true"
        snapshot = without_images(snapshot)
    if is_light:  # it holds another file, compressed
        entries, tensors = _taken_apart(lightened(snapshot))
        tensors = {"compressed": _compressed_file(header | entries, tensors)}
        entries = {"light": "true"}
    else:
        entries, tensors = _taken_apart(snapshot)
        tensors = compress_exponents(tensors)
    if digests:
        shared = None if snapshot.shared is None else Record({}, {})
        inner_entries, inner_tensors = _flattened(digests, shared)
        tensors["digests"] = _compressed_file(header | inner_entries, inner_tensors)
        entries["digests"] = "true"
    return _with_checksum(header | entries, tensors)


def write_file(path: Place, content: bytes, reserve: Reserve | None = None) -> None:
    """Write a new file so that it is either whole or absent, and only if that leaves the reserve free."""
    if reserve is not None:
        reserve.check(folder_of(path), len(content))
    write_new(path, content)


def write_snapshot(path: Place, snapshot: Snapshot[Any], origin: Origin | None = None) -> None:
    """Write a single snapshot to a new file."""
    write_file(path, encode_snapshot(snapshot, origin))


def read_snapshot(path: Place, result_type: type[R]) -> Snapshot[R]:
    """Read and check a snapshot. What a local file holds uncompressed is mapped, and takes no memory until used."""
    from safetensors.torch import load, load_file

    with _reading(path):
        header, content = _read_checked(path)
        if "light" in header:
            header, whole = _inner_file(path, content, "compressed")
        else:
            tensors = load_file(path) if isinstance(path, Path) else load(content)
            whole = Record({}, decompress_exponents(tensors))
        results = {name: result_type.from_record(record) for name, record in _records(header, whole).items()}
        shared = Record(json.loads(header["shared"]), whole.under("shared")) if "shared" in header else None
        return Snapshot(results, _stamp(header), shared)


def read_digests(path: Place) -> Digests:
    """Check a whole file, and unpack only its digests."""
    with _reading(path):
        header, whole = _inner_file(path, _read_checked(path)[1], "digests")
        return Digests(_records(header, whole), _stamp(header), "shared" in header)


def _compressed_file(header: dict[str, str], tensors: dict[str, Any]) -> Any:
    """Make a file, and turn it into a tensor of bytes that another file can hold."""
    import torch  # late, as TensorBoard lists the series at its start and must not wait for it

    compressed = compress_all(*_split(_with_checksum(header, tensors)))
    return torch.frombuffer(bytearray(compressed), dtype=torch.uint8)


def _inner_file(path: Place, content: bytes, name: str) -> tuple[dict[str, str], Record]:
    """Undo `_compressed_file`, given the outer file and the tensor's name."""
    from safetensors.torch import load

    start, rest = _split(content)
    first, last = json.loads(start[8:])[name]["data_offsets"]
    inner = decompress_all(rest[first:last])
    return _parse_header(path, _split(inner)[0], len(inner)), Record({}, load(inner))


def _records(header: dict[str, str], whole: Record) -> dict[str, Record]:
    """Undo `_flattened`, for the results."""
    metas = json.loads(header["results"])
    return {name: Record(meta, whole.under(index)) for index, (name, meta) in enumerate(metas.items())}


def _taken_apart(snapshot: Snapshot[Any]) -> tuple[dict[str, str], dict[str, Any]]:
    return _flattened({name: result.to_record() for name, result in snapshot.items()}, snapshot.shared)


def _flattened(records: dict[str, Record], shared: Record | None) -> tuple[dict[str, str], dict[str, Any]]:
    """What some records put into a header, and their tensors."""
    entries = {"results": json.dumps({name: record.meta for name, record in records.items()})}
    by_prefix: dict[object, Record] = dict(enumerate(records.values()))
    if shared is not None:
        entries["shared"] = json.dumps(shared.meta)
        by_prefix["shared"] = shared
    tensors = {}
    for prefix, record in by_prefix.items():
        for key, tensor in record.tensors.items():
            tensors[f"{prefix}/{key}"] = tensor.detach().cpu().contiguous().clone()  # safetensors refuses shared memory
    return entries, tensors


def _with_checksum(header: dict[str, str], tensors: dict[str, Any]) -> bytes:
    from safetensors.torch import save

    content = save(tensors, header | {"checksum": _BLANK_CHECKSUM})
    start, rest = _split(content)
    return content.replace(_checksum_entry(_BLANK_CHECKSUM), _checksum_entry(f"{_crc(start)} {_crc(rest)}"), 1)


def _read_checked(path: Place) -> tuple[dict[str, str], bytes]:
    """A file's header and its whole content. Format 1 has no checksum."""
    content = read_file(path, lambda file: file.read())
    start, rest = _split(content)
    header = _parse_header(path, start, len(content))
    if "checksum" in header and not header["checksum"].endswith(_crc(rest)):
        raise ValueError("its content does not match its checksum")
    return header, content


def _split(content: bytes) -> tuple[bytes, memoryview]:
    """Cut a file at the end of its header."""
    end = 8 + int.from_bytes(content[:8], "little")
    return content[:end], memoryview(content)[end:]


def _crc(content: bytes | memoryview) -> str:
    return f"{zlib.crc32(content):08x}"


def _checksum_entry(checksum: str) -> bytes:
    return f'"checksum":"{checksum}"'.encode()


def _start_and_size(file: IO[bytes]) -> tuple[bytes, int]:
    """A file's bytes up to the end of its header, and its size."""
    length = file.read(8)
    start = length + file.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER))
    return start, file.seek(0, os.SEEK_END)


def _parse_header(path: Place, start: bytes, size: int) -> dict[str, str]:
    entries = json.loads(start[8:])
    header = entries.pop("__metadata__")
    tensor_bytes = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    if size != len(start) + tensor_bytes:
        raise ValueError("its length is not the one in its header")
    version = int(header["format_version"])
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{name_of(path)} has format version {version}, and this hint_lightning reads up to {FORMAT_VERSION}. "
            f"Upgrade the package."
        )
    if "checksum" in header:
        as_first_written = start.replace(_checksum_entry(header["checksum"]), _checksum_entry(_BLANK_CHECKSUM), 1)
        if not header["checksum"].startswith(f"{_crc(as_first_written)} "):
            raise ValueError("its header does not match its checksum")
    return header


def _stamp(header: dict[str, str]) -> Stamp:
    fields = json.loads(header["stamp"])
    return Stamp(**{**fields, "notes": tuple(fields["notes"])})


@contextmanager
def _reading(path: Place) -> Iterator[None]:
    """Turn any fault in the block into a `StoreError` that names the file."""
    try:
        yield
    except UnreachableError as error:
        if isinstance(path, Path) and isinstance(error.__cause__, PermissionError):  # waiting would not help
            raise _damaged(path, error.__cause__) from error
        raise
    except StoreError:
        raise
    except (SafetensorError, zlib.error, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(path, error) from error


def _damaged(path: Place, error: BaseException) -> StoreError:
    return StoreError(f"{name_of(path)} is damaged or cannot be read ({describe(error)}).")
