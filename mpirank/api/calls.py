"""What every public call has in common: its ranks, its documentation, and messages in Python's terms."""

import dataclasses
import functools
import inspect
import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from mpirank.comm.base import Comm, log
from mpirank.comm.machine import usable_cpus
from mpirank.comm.threads import alone
from mpirank.errors import InputError, MpirankError
from mpirank.ingest.options import ReadOptions
from mpirank.settings import Settings, check_number
from mpirank.wording import listed

F = TypeVar("F", bound=Callable[..., Any])

_MOST_THREADS = 1024
# A flag with its value, a flag alone, or quoted text, which stays as it is.
_FLAG = re.compile(r"""`--([a-z-]+) ([^`]+)`|(?<![^ (])--(no-)?([a-z][a-z-]*)( must)?|(?<!\w)(['"`]).*?\6""")
_SWITCHES = ("header", "quotes", "keep-seen", "resume")
_SHARED_PARAMETERS = {
    **dict.fromkeys(
        ["data", "events"],
        "A path, a pattern or a list of them; a pandas, Polars or Arrow table; a scipy sparse matrix of users by"
        " items; or what `prepare` or `split` gave.",
    ),
    "comm": "An mpi4py communicator, which makes the call collective. A table or a matrix is then this rank's rows.",
    "ranks": "How many cores to use. By default that follows from the CPUs and the data.",
    "only": "List only these ids.",
    "exclude": "Never list these ids.",
    "titles": "A file or a table of items, whose titles are shown beside their ids.",
    "title_column": "Which column of `titles` holds them.",
    "repeats": "Count an item that is bought again as a target, and let lists hold seen items.",
    "metric": 'What to validate by, such as "ndcg@10" or "recall@20".',
}


def as_keywords(message: str) -> str:
    """A message with Python's keywords in place of the shell's flags."""

    def keyword(match: re.Match[str]) -> str:
        with_value, value, negated, name, must, quote = match.groups()
        if quote:
            return match[0]
        if with_value:
            return f"{with_value.replace('-', '_')}={value if value[0] == chr(39) else repr(value)}"
        state = "False" if negated else "True" * (name in _SWITCHES)
        return name.replace("-", "_") + (must or f"={state}")

    return _FLAG.sub(keyword, message)


def _reword(record: logging.LogRecord) -> bool:
    record.msg, record.args = as_keywords(record.getMessage()), ()
    return True


log.addFilter(_reword)


def parameters_of(kind: type[Settings]) -> dict[str, str]:
    """The text for each setting, with its choices and its default."""
    texts = {}
    for one in dataclasses.fields(kind):
        choices = one.metadata["kind"]
        among = f" It is {listed(map(repr, choices))}." if type(choices) is tuple else ""
        texts[one.name] = one.metadata["help"] + among
        texts[one.name] += "" if one.default is None else f" By default {one.default!r}."
    return texts


def documented(summary: str | None, parameters: dict[str, str]) -> str:
    """A docstring that ends in these parameters, after any that it has of its own."""
    lines = "".join(f"\n    {name}: {about}" for name, about in parameters.items())
    text = inspect.cleandoc(summary or "")
    return text + "\n\nArgs:" * bool(lines and "Args:" not in text) + lines


def public(function: F) -> F:
    """Words a function's errors for Python, and documents those of its parameters that many functions share."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except MpirankError as error:
            error.args = (as_keywords(str(error)),)
            raise

    names = inspect.signature(function).parameters
    shared = {name: _SHARED_PARAMETERS[name] for name in names if name in _SHARED_PARAMETERS}
    reading = parameters_of(ReadOptions) if "reading" in names else {}
    call.__doc__ = documented(function.__doc__, shared | reading)
    return call  # type: ignore[return-value]


def threads_for(ranks: int | None, comm: Any) -> int | None:
    """How many ranks to run as threads of this process. None leaves that to the size of the job."""
    if ranks is not None and comm is not None:
        raise InputError("give ranks= for threads of this process, or comm= for your own MPI ranks, not both")
    if ranks is None:
        return None if comm is None else 1
    return check_number("ranks", ranks, int, 1, _MOST_THREADS)


def group_of(comm: Any) -> Comm:
    """Collective. The caller's MPI ranks, or else this process as one rank with threads to answer queries."""
    if comm is None:
        return alone(usable_cpus())
    from mpirank.comm.mpi import wrap

    return wrap(comm)
