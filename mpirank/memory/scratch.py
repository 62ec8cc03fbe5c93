"""The folder that a job spills to."""

import errno
import os
import tempfile
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.errors import InputError

_ON_DISK = Path("/var/tmp")  # by convention, even where /tmp is not


def _is_in_memory(folder: Path) -> bool:
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    found = (kinds[above] for above in (folder, *folder.parents) if above in kinds)
    return next(found, "") in ("tmpfs", "ramfs")


def scratch_folder(chosen: str | None, output: Path | None) -> Path:
    """The user's choice, or else the output's folder or the temporary one, unless spilling there frees nothing."""
    if chosen:
        return Path(chosen).resolve()
    folder = output.resolve().parent if output else Path(tempfile.gettempdir()).resolve()
    return _ON_DISK if _is_in_memory(folder) and os.access(_ON_DISK, os.W_OK) else folder


def cannot_spill(folder: Path, error: int | None) -> str:
    return f"cannot spill to {folder}: {os.strerror(error or errno.EIO)}; name a folder with room for it with --scratch"


def check_scratch(comm: Comm, chosen: str) -> None:
    """Collective. Before the work, that every rank can make a file in the user's folder."""
    folder = scratch_folder(chosen, None)
    with comm.together():
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(cannot_spill(folder, error.errno)) from None
    if comm.any(_is_in_memory(folder)):
        comm.warn(f"{folder} is kept in memory, so spilling there frees none; give --scratch a disk")
