"""Files on any file system that fsspec knows. A place is a `Path` if it is local, and a URL otherwise."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from hint_lightning.core.errors import ConfigurationError

Place = Path | str


def locate(place: Place) -> Place:
    """Spell a path or a URL in full, so that equal places compare equal."""
    try:
        system, path = _system(place)
    except (ImportError, ValueError) as error:
        raise ConfigurationError(f"Cannot reach {place}: {error}") from error
    return Path(path).resolve() if isinstance(system, LocalFileSystem) else str(place).rstrip("/")


def inside(folder: Place, *names: str) -> Place:
    """The place of something in a folder."""
    return folder.joinpath(*names) if isinstance(folder, Path) else "/".join([folder, *names])


def name_of(place: Place) -> str:
    """The last part of a place."""
    return Path(place).name


def walk(root: Place) -> Iterator[tuple[Place, list[str], list[str]]]:
    """Give each folder with the names of its folders and files, from the top down, as ``os.walk`` does."""
    if isinstance(root, Path):  # fsspec takes a link to a folder for a file
        yield from ((Path(folder), folders, files) for folder, folders, files in os.walk(root))
        return
    system, path = _system(root)
    system.invalidate_cache()  # another process may be writing
    for folder, folders, files in system.walk(path):
        yield inside(root, *filter(None, folder.removeprefix(path).split("/"))), folders, files


def open_file(place: Place) -> IO[bytes]:
    """Open a file for reading."""
    system, path = _system(place)
    return system.open(path, "rb", cache_type="none")


def move(source: Place, target: Place) -> None:
    """Rename a file, and make the folder that it goes to."""
    system, path = _system(target)
    system.makedirs(path.rpartition("/")[0], exist_ok=True)
    system.mv(_system(source)[1], path)


def write_atomically(place: Place, content: bytes) -> None:
    """Write beside the target, then rename, so that the file is either whole or absent."""
    system, path = _system(place)
    folder, _, name = path.rpartition("/")
    partial = f"{folder}/.{name}.partial"
    system.makedirs(folder, exist_ok=True)
    try:
        with system.open(partial, "wb") as file:
            file.write(content)
            if isinstance(system, LocalFileSystem):
                file.flush()
                os.fsync(file.fileno())
        system.mv(partial, path)
    finally:
        if system.exists(partial):
            system.rm_file(partial)


def _system(place: Place) -> tuple[AbstractFileSystem, str]:
    if isinstance(place, Path):
        return LocalFileSystem(), place.expanduser().absolute().as_posix()
    return url_to_fs(place)
