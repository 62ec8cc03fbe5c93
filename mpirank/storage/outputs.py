"""An output replaces an older file only once it is whole, and never replaces an input."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.comm.job import last_wishes
from mpirank.errors import InputError, MpirankError


def _same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def check_outputs(comm: Comm, outputs: Sequence[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Collective. Refuse, before any work is done, outputs that could not or must not be written."""
    with comm.together():
        if comm.rank > 0:
            return
        taken = [(path, "an input") for path in inputs if path]
        for output in filter(None, outputs):
            for other, role in taken:
                if _same_file(output, other):
                    raise InputError(f"{output} is also {role} of this command; choose another name")
            taken.append((output, "another output"))
            if output.exists() and not output.is_file():
                raise InputError(f"cannot write {output}: it is not a regular file")
            if output.exists() and not os.access(output, os.W_OK):
                raise InputError(f"cannot write {output}: it is read-only")
            try:
                tempfile.TemporaryFile(dir=output.resolve().parent).close()
            except OSError as error:
                raise InputError(f"cannot write {output}: {error.strerror} ({output.parent})") from None


@contextmanager
def replacing(comm: Comm, path: Path) -> Iterator[Path]:
    """Collective. Give a hidden name to write to, which becomes `path` if the block ends well."""
    target = path.resolve()  # through a link, not over it
    partial = target.with_name(f".{target.name[:100]}.{comm.broadcast(secrets.token_hex(4))}.partial")

    def discard() -> None:
        partial.unlink(missing_ok=True)

    last_wishes.append(discard)
    try:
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
    finally:
        last_wishes.remove(discard)
        discard()
