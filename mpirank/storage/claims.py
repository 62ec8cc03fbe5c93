"""Before any work is done: an output can be written, is no input, and is not another job's."""

import fcntl
import functools
import glob
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.funnel import has_locks
from mpirank.comm.job import cleanups
from mpirank.errors import InputError
from mpirank.storage.outputs import hidden_beside, partial_file

_ABANDONED_SECONDS = 3600  # a partial file that has not changed for so long has no writer


@contextmanager
def claiming(comm: Comm, outputs: Sequence[Path], inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Collective. Refuse outputs that could not or must not be written, and keep other jobs off them."""
    taken = [(path, "an input") for path in inputs]
    with ExitStack() as locks:

        def claim(output: Path) -> None:
            _check_name(output, taken)
            locks.enter_context(_locked(output))
            _remove_leftovers(output)

        for output in outputs:
            try:
                comm.on_first(functools.partial(claim, output))
                _check_folder(comm, output)
            except OSError as error:
                raise InputError(
                    f"cannot write {output}: {error.strerror or error} ({output.parent})"
                ) from None
            taken.append((output, "another output"))
        yield


def _same_file(one: Path, other: Path) -> bool:
    both_exist = os.path.exists(one) and os.path.exists(other)
    return one.samefile(other) if both_exist else os.path.realpath(one) == os.path.realpath(other)


def _check_name(output: Path, taken: list[tuple[Path, str]]) -> None:
    with suppress(FileNotFoundError):
        output.stat()  # a loop of links fails here
    for other, role in taken:
        if _same_file(output, other):
            raise InputError(f"{output} is also {role} of this command; choose another name")
    if output.exists() and not output.is_file():
        raise InputError(f"cannot write {output}: it is not a regular file")
    if output.exists() and not os.access(output, os.W_OK):
        raise InputError(f"cannot write {output}: it is read-only")


def _check_folder(comm: Comm, output: Path) -> None:
    """Collective. Rank 0 writes a file there, and every rank has to see it and write to it."""
    with partial_file(comm, output) as probe:
        comm.on_first(lambda: probe.write_bytes(b"\0"))
        with comm.together():
            if not probe.exists():
                raise InputError(
                    f"cannot write {output}: {comm.host()} does not share that folder with the first rank;"
                    " choose one on a file system that all hosts share"
                )
        if hasattr(comm, "mpi"):
            if not has_locks(comm, probe):
                comm.say(
                    f"{output.parent} has no file locks, so the first rank will write {output.name} for all"
                )
            with comm.shared_file(probe) as write_at:
                write_at(comm.rank, np.zeros(1, np.uint8))


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    """The lock ends with its process, so a file that a killed job left behind holds nobody up."""
    path = hidden_beside(output, "lock")
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        except OSError:  # some parallel file systems are mounted without locks
            is_ours = True
        if not is_ours:
            raise InputError(f"another job is writing {output}; wait for it, or choose another name")
        cleanups.append(remove := functools.partial(path.unlink, missing_ok=True))
        try:
            yield
        finally:
            cleanups.remove(remove)
            remove()


def _remove_leftovers(output: Path) -> None:
    """A job that is killed outright cannot remove its partial file, so a later one does."""
    stem = hidden_beside(output, "")
    for partial in stem.parent.glob(f"{glob.escape(stem.name)}{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()
