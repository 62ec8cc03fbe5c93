"""An output replaces an older file only once it is whole, and is never more readable than that file."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.comm.job import cleanups
from mpirank.errors import MpirankError

_LONGEST_STEM = 200  # bytes, which leaves room in a name of 255
# For each group that is within `all_or_none`: what keeps its partial files, and each with its target.
_WAITING: dict[Comm, tuple[ExitStack, list[tuple[Path, Path]]]] = {}


def hidden_beside(path: Path, ending: str) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f".{os.fsencode(target.name)[:_LONGEST_STEM].decode(errors='ignore')}.{ending}")


def _partial_name(path: Path) -> Path:
    return hidden_beside(path, f"{secrets.token_hex(4)}.partial")


@contextmanager
def partial_file(comm: Comm, path: Path) -> Iterator[Path]:
    """Collective. A new hidden name beside `path`, which is gone afterwards, however the block ends."""
    partial = comm.broadcast(_partial_name(path))

    def discard() -> None:
        with suppress(OSError):
            partial.unlink()

    cleanups.append(discard)
    try:
        yield partial
    finally:
        discard()
        cleanups.remove(discard)


@contextmanager
def _naming_failures(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MpirankError(
            f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}"
        ) from None


@contextmanager
def replacing(comm: Comm, path: Path, as_private_as: Path | None = None) -> Iterator[Path]:
    """Collective. Give an empty, hidden file to write to, which becomes `path` if the block ends well."""
    target = Path(os.path.realpath(path))  # through a link, not over it
    with all_or_none(comm, path), _naming_failures(path):
        files, renames = _WAITING[comm]
        partial = files.enter_context(partial_file(comm, target))
        earlier = comm.on_first(
            lambda: [one.stat() for one in (as_private_as, target) if one and one.exists()]
        )
        comm.on_first(lambda: partial.touch(0o600 if earlier else 0o666, exist_ok=False))
        yield partial
        comm.on_first(lambda: _finish(partial, earlier))
        renames.append((partial, target))


def _finish(partial: Path, earlier: list[os.stat_result]) -> None:
    """Bring it to disk, with the owner of the earlier files and the permissions that all of them give."""
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    if earlier:
        for owner, group in (-1, earlier[0].st_gid), (earlier[0].st_uid, -1):
            with suppress(OSError):  # only root may give a file away
                os.chown(partial, owner, group)
        mode = stat.S_IMODE(earlier[0].st_mode & earlier[-1].st_mode)
        same_group = all(one.st_gid == partial.stat().st_gid for one in earlier)
        partial.chmod(mode if same_group else mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3 & mode)


@contextmanager
def all_or_none(comm: Comm, name: Path | str = "the outputs") -> Iterator[None]:
    """Collective. The files that are written inside take their places together, once all of them are whole."""
    if comm in _WAITING:
        yield
        return
    with ExitStack() as files:
        renames: list[tuple[Path, Path]] = []
        _WAITING[comm] = files, renames
        try:
            yield
        finally:
            del _WAITING[comm]
        with _naming_failures(name):
            comm.on_first(lambda: _rename_all(renames))


def _rename_all(renames: list[tuple[Path, Path]]) -> None:
    """If one fails, or the job is interrupted, those before it are undone."""
    with ExitStack() as spares, ExitStack() as undo:
        cleanups.append(undo.close)
        spares.callback(cleanups.remove, undo.close)
        for partial, target in renames[:-1]:
            if target.exists():
                spares.callback((spare := _partial_name(target)).unlink, missing_ok=True)
                try:
                    spare.hardlink_to(target)
                except OSError:  # not every file system has links
                    target.replace(spare)
                undo.callback(spare.replace, target)
            partial.replace(target)
            undo.callback(target.unlink)
        for partial, target in renames[-1:]:
            partial.replace(target)
        undo.pop_all()


def write_text(comm: Comm, path: Path, text: Callable[[], str]) -> None:
    """Collective. Rank 0 makes the text and writes it."""
    with replacing(comm, path) as partial, comm.together():
        if comm.rank == 0:
            partial.write_text(text(), encoding="utf-8", errors="replace")  # it may name a file of any bytes
