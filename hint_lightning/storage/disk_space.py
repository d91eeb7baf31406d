"""Leave the last space on a disk to the user's checkpoints and logs. Remote storage is taken to have no end."""

import errno
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from hint_lightning.storage.files import Place, nearest_existing, share_a_store

FOR_LOGS = 64 * 2**20
SPARE_FILES = 512

_ADVICE = "Free some space, or give dirpath= and the logger a folder on another disk."


@dataclass(frozen=True)
class Reserve:
    """What must stay free: `FOR_LOGS` bytes and `SPARE_FILES` inodes on every disk, and more where checkpoints go.

    Attributes:
        folder: Where checkpoints go.
        size: The bytes that they need.
    """

    folder: Place | None = None
    size: int = 0

    def check(self, place: Place, size: int) -> None:
        """Raise an `OSError` if a file of ``size`` bytes in that place would eat into the reserve."""
        if not isinstance(place, Path):
            return
        needed = FOR_LOGS
        if self.folder is not None and share_a_store(self.folder, place):
            needed += self.size
        usage = shutil.disk_usage(nearest_existing(place))
        if usage.total and usage.free - size < needed:  # some mounts report no size at all
            raise OSError(
                errno.ENOSPC,
                f"The disk of {place} is nearly full, and its last {needed / 2**20:,.0f} MiB are left to your "
                f"checkpoints and logs. {_ADVICE}",
            )
        _check_inodes(place)


def check_file_limit(folder: Place, size: int) -> None:
    """Raise an `OSError` if ``size`` more bytes would take a log in the folder past half the limit on a file's size."""
    if sys.platform == "win32" or not isinstance(folder, Path):
        return
    import resource

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit == resource.RLIM_INFINITY:
        return
    logs = [*folder.glob("events.out.tfevents.*"), *folder.glob("*.csv")]
    largest = max((log.stat().st_size for log in logs), default=0)
    if largest + size > limit / 2:
        raise OSError(
            errno.EFBIG,
            f"Files may grow to {limit:,} bytes only (ulimit -f), and that space in {folder} is left to your logs.",
        )


def _check_inodes(place: Path) -> None:
    if sys.platform == "win32":
        return
    status = os.statvfs(nearest_existing(place))
    if status.f_files > 0 and 0 <= status.f_favail <= SPARE_FILES:  # a disk without a limit reports no inodes
        raise OSError(
            errno.ENOSPC,
            f"The disk of {place} is nearly full: it has {status.f_favail} inodes left (df -i), which are left to "
            f"your checkpoints and logs. {_ADVICE}",
        )
