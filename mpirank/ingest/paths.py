"""The files that names, patterns and folders stand for. It imports little, since every command uses it."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mpirank.errors import InputError

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

BACKUP = r"~|\.(bak|backup|orig)"
_NOT_DATA = re.compile(
    rf"(?i)^[._]|^(readme|licen[cs]e|thumbs\.db$|desktop\.ini$)|({BACKUP}|^#.*#)$"
    r"|(manifest(-\w+)?|^(dataset[-_])?(metadata|info|schema|datapackage))\.json$|manifest$|^(md5|sha\d+)sums"
    r"|\.(crc|md5|sha\d+|md|html?|pdf|png|py|sh|toml|ya?ml|h5|hdf5|checkpoint|journal)$"
)


def expand(patterns: Iterable[Path]) -> list[Path]:
    """Each file once. A name that exists is no pattern, and a folder is its data files, at any depth."""
    found: dict[str, Path] = {}
    for pattern in map(Path, patterns):
        names = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(str(pattern), recursive=True))
        paths = [
            path for name in map(Path, names) for path in (data_in(name) if os.path.isdir(name) else [name])
        ]
        if not paths:
            reason = "no file matches" if re.search(r"[*?[]", str(pattern)) else "there is no such file"
            raise InputError(f"cannot read {pattern}: {'the folder has no data file' if names else reason}")
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def _is_entered(folder: str) -> bool:
    return "=" in folder or folder[0] not in "._"


def would_hold(folder: Path, path: Path) -> bool:
    """Whether a file that was written there would be among the folder's data files."""
    folder, parent = Path(os.path.realpath(folder)), Path(os.path.realpath(path.parent))
    inside = parent.is_relative_to(folder) and all(map(_is_entered, parent.relative_to(folder).parts))
    return inside and not _NOT_DATA.search(path.name)


def data_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    paths, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = os.path.realpath(parent) not in visited  # a link may lead back
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if is_new and _is_entered(name))
        paths += [Path(parent, name) for name in sorted(files) if not _NOT_DATA.search(name)]
    return paths


def size_of(path: Path) -> int:
    """0 for what cannot be read, which whoever opens it will say."""
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


@contextmanager
def unchanged(comm: "Comm", paths: Iterable[Path]) -> Iterator[None]:
    """Collective. Refuse files that change while the block reads them, whatever else it has found wrong."""
    before = comm.on_first(lambda: {path: _version(path) for path in paths})
    try:
        yield
    except InputError:
        _check_versions(before)  # on each rank alone, since the others may not have failed
        raise
    comm.on_first(lambda: _check_versions(before))


def _check_versions(before: dict[Path, tuple[int, ...] | None]) -> None:
    for path, version in before.items():
        if _version(path) != version:
            raise InputError(
                f"{path} changed while it was read; wait until it is whole, or read a copy"
            ) from None
