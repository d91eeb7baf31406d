"""Files on any file system that fsspec knows. A place is a `Path` if it is local, and a URL otherwise.

fsspec's ``walk`` and ``exists`` take a failed request for "nothing there", and its ``mv`` reads a name as a pattern.
None of them is used here.
"""

import os
import posixpath
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from hint_lightning.core.errors import ConfigurationError, StoreError, describe

Place = Path | str
T = TypeVar("T")


class UnreachableError(StoreError):
    """The storage did not answer. That says nothing about what it holds."""


def locate(place: Place) -> Place:
    """Spell a path or a URL in full, so that equal places compare equal."""
    try:
        system, path = _system(place)
    except (ImportError, ValueError) as error:
        raise ConfigurationError(f"Cannot reach {place}: {error}") from error
    if isinstance(system, LocalFileSystem):
        return Path(path).resolve()
    return str(place).rstrip("/")


def inside(folder: Place, *names: str) -> Place:
    """The place of something in a folder."""
    if isinstance(folder, Path):
        return folder.joinpath(*names)
    return "/".join([folder, *names])


def name_of(place: Place) -> str:
    """The last part of a place."""
    return Path(place).name


def folder_of(place: Place) -> Place:
    """The folder that holds a place."""
    if isinstance(place, Path):
        return place.parent
    return place.rpartition("/")[0]


def nearest_existing(path: Path) -> Path:
    """A local path, or its closest parent that exists."""
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def share_a_store(one: Place, other: Place) -> bool:
    """Say whether two places are on one disk, or in one bucket."""
    if isinstance(one, Path) and isinstance(other, Path):
        return nearest_existing(one).stat().st_dev == nearest_existing(other).stat().st_dev
    if isinstance(one, str) and isinstance(other, str):
        return _split_url(one)[0] == _split_url(other)[0]
    return False


def way_to(target: Place, start: Place) -> str:
    """The relative path from one folder to another in the same store."""
    if isinstance(target, Path):
        return Path(os.path.relpath(target, start)).as_posix()
    return posixpath.relpath(_split_url(target)[1], _split_url(str(start))[1])


def follow_way(start: Place, way: str) -> Place:
    """Undo `way_to`. A way never leads from a bucket to another host, or from a disk to a URL."""
    if isinstance(start, Path):
        return Path(os.path.normpath(start.joinpath(*way.split("/"))))
    store, path = _split_url(start)
    return store + posixpath.normpath(posixpath.join(path, way)).rstrip("/")


def list_folder(folder: Place) -> tuple[list[str], list[str]]:
    """The names of a folder's folders and files. One that does not exist is empty; a failed listing raises."""
    try:
        entries = _ask_twice(folder, lambda: _entries(folder))
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    folders = sorted(name for name, is_folder in entries.items() if is_folder)
    files = sorted(name for name, is_folder in entries.items() if not is_folder)
    return folders, files


def walk(root: Place) -> Iterator[tuple[Place, list[str], list[str]]]:
    """Give each folder with the names of its folders and files, from the top down, as ``os.walk`` does."""
    if isinstance(root, Path):  # other people's folders, which cannot be read, are passed over
        for folder, folders, files in os.walk(root):
            yield Path(folder), folders, files
        return
    folders, files = list_folder(root)
    yield root, folders, files
    for name in folders:
        yield from walk(inside(root, name))


def read_file(place: Place, read: Callable[[IO[bytes]], T]) -> T:
    """Open a file, and give what ``read`` takes from it. Only that much of a remote file is fetched."""
    system, path = _system(place)

    def request() -> T:
        with system.open(path, "rb", cache_type="none") as file:
            return read(file)

    return _ask_twice(place, request)


def write_new(place: Place, content: bytes) -> None:
    """Write a file that is either whole or absent. Raise `FileExistsError` rather than replace another."""
    if not isinstance(place, Path):
        _upload(place, content)
        return
    with _written_beside(place, content) as partial:
        try:
            os.link(partial, place)  # unlike a rename, it fails if the name is taken
        except OSError:  # or the disk has no links
            if os.path.lexists(place):
                raise FileExistsError(place) from None
            partial.rename(place)


def write_atomically(path: Path, content: bytes) -> None:
    """Write or replace a local file, so that it is never seen half written."""
    path = path.expanduser()
    with _written_beside(path, content) as partial:
        partial.replace(path)


def hard_link(source: Path, target: Place) -> None:
    """Give a local file a second name, which takes no space. Not every disk can."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    os.link(source, target)


def move(source: Place, target: Place) -> None:
    """Rename a file within its store, and make the folder that it goes to."""
    system, path = _system(target)
    source_path = _system(source)[1]
    _ask_twice(target, lambda: system.makedirs(posixpath.dirname(path), exist_ok=True))
    if type(system).mv is not AbstractFileSystem.mv:  # it can really rename
        _ask_twice(source, lambda: system.mv(source_path, path))
        return
    _ask_twice(source, lambda: system.cp_file(source_path, path))
    with suppress(FileNotFoundError):  # the first request may have arrived, though its answer did not
        _ask_twice(source, lambda: system.rm_file(source_path))


def _entries(folder: Place) -> dict[str, bool]:
    """Each name in a folder, and whether it is a folder."""
    if isinstance(folder, Path):  # fsspec takes a link to a folder for a file
        with os.scandir(folder) as found:
            return {entry.name: entry.is_dir() for entry in found}
    system, path = _system(folder)
    system.invalidate_cache()  # another process may be writing
    entries = {}
    for entry in system.ls(path, detail=True):
        entry_path = entry["name"].rstrip("/")
        if entry_path != path.rstrip("/"):  # some stores list the folder itself
            entries[posixpath.basename(entry_path)] = entry["type"] == "directory"
    return entries


@contextmanager
def _written_beside(path: Path, content: bytes) -> Iterator[Path]:
    """Put the content on the disk under a hidden name, which is gone after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _upload(url: str, content: bytes) -> None:
    """Write straight to the name, as an object store cannot rename."""
    system, path = _system(url)
    _ask_twice(url, lambda: system.makedirs(posixpath.dirname(path), exist_ok=True))
    try:
        _upload_once(url, content, "xb")  # the store itself refuses a name that another job has just taken
    except FileExistsError:
        raise
    except Exception:  # not every store knows that mode
        _upload_once(url, content, "wb")


def _upload_once(url: str, content: bytes, mode: str) -> None:
    system, path = _system(url)
    system.invalidate_cache()
    with suppress(FileNotFoundError):
        _ask_twice(url, lambda: system.info(path))
        raise FileExistsError(url)
    try:
        with system.open(path, mode) as file:
            file.write(content)
    except FileExistsError:
        raise
    except BaseException:
        with suppress(Exception):  # a part that stays is known by its length, and left out by readers
            if content.startswith(read_file(url, lambda file: file.read())):
                system.rm_file(path)
        raise


def _ask_twice(place: Place, request: Callable[[], T]) -> T:
    """Make a request, and once more if it fails. Each store's library has errors of its own."""
    try:
        try:
            return request()
        except (FileNotFoundError, NotADirectoryError):
            raise
        except Exception:
            return request()
    except (FileNotFoundError, NotADirectoryError):
        raise
    except Exception as error:
        raise UnreachableError(f"Cannot reach {place} ({describe(error)}).") from error


def _split_url(url: str) -> tuple[str, str]:
    """Give ``("s3://bucket", "/run")`` for ``s3://bucket/run``."""
    protocol, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{protocol}://{host}", f"/{path}"


def _system(place: Place) -> tuple[AbstractFileSystem, str]:
    if isinstance(place, Path):
        return LocalFileSystem(), place.expanduser().absolute().as_posix()
    return url_to_fs(place)
