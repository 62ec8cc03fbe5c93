"""An output replaces an older file only once it is whole, and never replaces an input."""

import functools
import glob
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.comm.job import cleanups
from mpirank.errors import InputError, MpirankError

_ABANDONED_SECONDS = 3600  # a partial file that has not changed for so long has no writer


def _same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def check_outputs(comm: Comm, outputs: Sequence[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Collective. Refuse, before any work is done, outputs that could not or must not be written."""
    taken = [(path, "an input") for path in inputs if path]
    for output in filter(None, outputs):
        try:
            comm.on_first(functools.partial(_check_name, output, taken))
            _check_folder(comm, output)
        except OSError as error:
            raise InputError(f"cannot write {output}: {error.strerror} ({output.parent})") from None
        taken.append((output, "another output"))


def _check_name(output: Path, taken: list[tuple[Path, str]]) -> None:
    for other, role in taken:
        if _same_file(output, other):
            raise InputError(f"{output} is also {role} of this command; choose another name")
    if output.exists() and not output.is_file():
        raise InputError(f"cannot write {output}: it is not a regular file")
    if output.exists() and not os.access(output, os.W_OK):
        raise InputError(f"cannot write {output}: it is read-only")
    _remove_leftovers(output)


def _check_folder(comm: Comm, output: Path) -> None:
    """Collective. Rank 0 writes a file there, and every rank has to see it."""
    with _partial_file(comm, output) as probe:
        comm.on_first(lambda: probe.write_bytes(b"\0"))
        with comm.together():
            if not probe.exists():
                raise InputError(
                    f"cannot write {output}: {comm.host()} does not share that folder with the first rank;"
                    " choose one on a file system that all hosts share"
                )


def _hidden_stem(target: Path) -> str:
    return "." + os.fsencode(target.name)[:100].decode(errors="ignore")


def _remove_leftovers(output: Path) -> None:
    """A job that is killed outright cannot remove its partial file, so a later one does."""
    target = output.resolve()
    for partial in target.parent.glob(f"{glob.escape(_hidden_stem(target))}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


@contextmanager
def _partial_file(comm: Comm, path: Path) -> Iterator[Path]:
    """Collective. A new hidden name beside `path`, which is gone afterwards, however the block ends."""
    target = path.resolve()
    partial = target.with_name(f"{_hidden_stem(target)}.{comm.broadcast(secrets.token_hex(4))}.partial")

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
def replacing(comm: Comm, path: Path) -> Iterator[Path]:
    """Collective. Give a hidden name to write to, which becomes `path` if the block ends well."""
    target = path.resolve()  # through a link, not over it
    try:
        with _partial_file(comm, target) as partial:
            yield partial
            with comm.together():
                if comm.rank == 0:
                    with partial.open("rb") as file:
                        os.fsync(file.fileno())
                    if target.exists():
                        partial.chmod(target.stat().st_mode)  # a private file stays private
                    partial.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise MpirankError(f"cannot write {path}: {reason}") from None


def write_text(comm: Comm, path: Path, text: Callable[[], str]) -> None:
    """Collective. Rank 0 makes the text and writes it."""
    with replacing(comm, path) as partial, comm.together():
        if comm.rank == 0:
            partial.write_text(text(), encoding="utf-8", errors="replace")  # it may name a file of any bytes
