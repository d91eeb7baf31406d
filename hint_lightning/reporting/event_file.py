"""Share TensorBoard's event file with the user, without letting a failed write of ours break it.

TensorBoard writes from a thread, which dies of its first error and has it raised by whoever logs next. A file of our
own is no way out: once a folder has a newer event file, TensorBoard's Python loader stops reading the user's.

So a guard goes between that thread and the file. The place is private to TensorBoard and may change, so the guard
assumes nothing about it. Every call that is not plainly a record of ours goes through as it came, and bytes are taken
back only if the file shows that they are ours.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from hint_lightning.core.private import wrap_record_writer

_BEFORE_RECORD = 12  # bytes in an event file: the record's length, and a checksum of that
_AFTER_RECORD = 4


class SharedEventFile:
    """Stands in for TensorBoard's ``RecordWriter``. A record of ours that does not fit is taken back."""

    def __init__(self, records: Any, path: Path) -> None:
        vars(self).update(_records=records, _path=path, _prefixes=[], _errors=[])  # see __setattr__

    @classmethod
    def of(cls, writer: Any, prefix: str) -> "SharedEventFile | None":
        """Guard a ``SummaryWriter``'s local file for the tags under ``prefix/``. None for any other writer."""
        shared = wrap_record_writer(writer, cls)
        if shared is not None and f"{prefix}/" not in shared._prefixes:
            shared._prefixes.append(f"{prefix}/")
        return shared

    def check(self) -> None:
        """Raise the error that a record of ours has met. It stays: the space that is left is the user's."""
        for error in self._errors:
            raise OSError(error.errno, f"{error.strerror}, so nothing more is added to {self._path}")

    def write(self, *args: Any, **kwargs: Any) -> Any:
        """Append a record."""
        if kwargs or len(args) != 1 or not self._is_ours(args[0]):
            return self._records.write(*args, **kwargs)
        if self._errors:
            return None
        size = None
        with suppress(OSError):
            size = self._path.stat().st_size
        try:
            return self._records.write(*args)
        except OSError as error:
            self._errors.append(error)
            if size is not None:
                with suppress(OSError):
                    self._take_back(args[0], size)
            return None

    def _is_ours(self, record: object) -> bool:
        if not isinstance(record, bytes):
            return False
        try:
            tags = [value.tag for value in Event.FromString(record).summary.value]
        except Exception:
            return False
        # A logger may put a prefix of its own in front.
        return bool(tags) and all(any(prefix in tag for prefix in self._prefixes) for tag in tags)

    def _take_back(self, record: bytes, size: int) -> None:
        """Cut the file back to its earlier size, as half a record would hide all later ones."""
        with self._path.open("rb") as file:
            file.seek(size)
            added = file.read()
        is_start_of_record = (
            len(added) <= _BEFORE_RECORD + len(record) + _AFTER_RECORD
            and struct.pack("<Q", len(record)).startswith(added[:8])
            and record.startswith(added[_BEFORE_RECORD : _BEFORE_RECORD + len(record)])
        )
        if added and is_start_of_record:
            os.truncate(self._path, size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._records, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._records, name, value)
