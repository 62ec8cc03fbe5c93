"""Lists, scores and neighbours. This rank's rows of an answer are written, or else given as a table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mpirank.arrow import take, texts_of
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Share
from mpirank.errors import InputError, NothingLeft
from mpirank.ingest.inputs import files_of, is_path, is_prepared, read_data, sources_in
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import unchanged
from mpirank.operations.inputs import checked_call, open_model, read_beside
from mpirank.query.columns import match_titles
from mpirank.query.filters import IdList
from mpirank.query.recommender import Question, Recommender
from mpirank.storage.tables import write_table

if TYPE_CHECKING:
    from mpirank.query.given_pairs import GivenPairs

Ids = IdList | Sequence[Path] | None  # the ids themselves, or files of them


@dataclass(frozen=True)
class Request:
    reading: ReadOptions
    k: int = 10
    about: Ids = None
    only: Ids = None
    exclude: Ids = None
    titles: Any = None  # files or a table
    title_column: str | None = None
    output: Path | None = None
    prints: bool = False  # without an output, write CSV to stdout
    candidates: Any = None  # files, a table or a data set
    exclude_pairs: Any = None
    basket: Ids = None
    explain: bool = False


def recommend(
    comm: Comm,
    model: Recommender | Path,
    request: Request,
    history: Any = None,
    keep_seen: bool | None = None,
) -> pa.Table | None:
    of_users = (request.about, history, request.candidates, request.exclude_pairs)
    if request.basket and any(one is not None for one in of_users):
        raise InputError("--items is one visit, so it does not go with --users, --history or pairs")
    with _opened(comm, model, request, history) as (recommender, question):
        with comm.together():
            if hasattr(history, "tocoo"):
                from mpirank.ingest.assemble.matrices import rows_as_log

                history = rows_as_log(history, question.about.texts if question.about else None)
        names_users = not (question.about or question.candidates)
        folded = _read_history(comm, recommender.model, history, request.reading, names_users)
        if comm.any(history is not None) and names_users and not folded:
            question = replace(question, about=IdList(texts_of([]), "the history"))
        if keep_seen is None:
            keep_seen = recommender.model.has_repeats and not request.basket
        return _delivered(comm, request, recommender.recommend(comm, question, folded, keep_seen))


def predict(
    comm: Comm, model: Recommender | Path, request: Request, pairs: Any, history: Any = None
) -> pa.Table | None:
    with _opened(comm, model, request, history, pairs) as (recommender, _):
        if (given := _read_pairs(comm, recommender.model, pairs, request.reading, "pairs")) is None:
            raise InputError("`pairs` must be a table of users and items, not None")
        folded = _read_history(comm, recommender.model, history, request.reading)
        return _delivered(comm, request, recommender.predict(comm, given, folded))


def similar(comm: Comm, model: Recommender | Path, side: str, request: Request) -> pa.Table | None:
    if request.titles is not None and side == "users":
        raise InputError("--titles names items, so it does not go with similar users")
    with _opened(comm, model, request, side=side) as (recommender, question):
        return _delivered(comm, request, recommender.similar(comm, side, question))


@contextmanager
def _opened(
    comm: Comm, model: Recommender | Path, request: Request, *logs: Any, side: str | None = None
) -> Iterator[tuple[Recommender, Question]]:
    lists, reading = (request.about, request.only, request.exclude, request.basket), request.reading
    inputs = [*logs, request.titles, request.candidates, request.exclude_pairs]
    inputs += [ids for ids in lists if not isinstance(ids, IdList)]
    with checked_call(comm, reading, inputs, (request.output, "table"), other_inputs=[model]):
        recommender = model if isinstance(model, Recommender) else Recommender(open_model(comm, model))
        opened, sides = recommender.model, [side] * 4 if side else ["users", *["items"] * 3]
        about, only, exclude, basket = (
            _read_ids(comm, opened, ids, reading, of[:-1], shares=ids is not request.basket)
            for ids, of in zip(lists, sides, strict=True)
        )
        titles = titles_for(comm, opened, request.titles, request.title_column, reading)
        candidates = _read_pairs(comm, opened, request.candidates, reading, "candidates")
        excluded = _read_pairs(comm, opened, request.exclude_pairs, reading, "exclude_pairs")
        question = Question(
            request.k, about, only, exclude, titles, candidates, excluded, basket, request.explain
        )
        yield recommender, question


def _delivered(comm: Comm, request: Request, batches: Iterator[pa.Table]) -> pa.Table | None:
    if not (request.output or request.prints):
        return pa.concat_tables(batches)
    write_table(comm, request.output, batches)
    if request.output:
        comm.say(f"wrote {request.output}")
    return None


def _is_empty(source: Any) -> bool:
    return source is None or (not is_path(source) and hasattr(source, "__len__") and len(source) == 0)


def _read_history(
    comm: Comm, model: Model, history: Any, reading: ReadOptions, names_users: bool = False
) -> Dataset | None:
    """None if it has no rows to use. That is an error only in a file that is to say whom the lists are for."""
    if comm.all(not hasattr(history, "tocoo") and _is_empty(history)):
        return None
    try:
        return read_beside(comm, model.seen, history, reading, "history")
    except NothingLeft as error:
        if any(map(is_path, sources_in(history))):
            if names_users:
                raise
            comm.warn(f"{error}; answering without the history")
        return None


def _shared(comm: Comm, texts: pa.Array) -> pa.Array:
    """Each rank gets a run of what rank 0 has read, so answers come in the files' order."""
    read = Share.of(comm, len(texts))
    return read.fetch(comm, texts, Share.even(comm, read.total).indexes())


def _read_ids(
    comm: Comm, model: Model, ids: Ids, reading: ReadOptions, role: str, shares: bool
) -> IdList | None:
    if ids is None or isinstance(ids, IdList):
        return ids
    from mpirank.query.side_files import read_ids

    rules = model.seen.origin.get("rules", {})
    with unchanged(comm, paths := files_of(ids)), comm.together():
        lists = [read_ids(path, reading, role, rules) for path in paths] if comm.rank == 0 else []
    texts = pa.concat_arrays([texts_of([]), *lists]).unique()
    return IdList(_shared(comm, texts) if shares else texts, " and ".join(map(str, ids)), strict=True)


def _read_pairs(
    comm: Comm, model: Model, source: Any, reading: ReadOptions, argument: str
) -> "GivenPairs | None":
    """From files, or from this rank's table, matrix or data set."""
    if not comm.any(source is not None):
        return None
    from mpirank.query.given_pairs import GivenPairs
    from mpirank.query.side_files import read_pairs

    paths, rules = files_of(source), model.seen.origin.get("rules", {})
    name = " and ".join(map(str, sources_in(source))) if paths else f"`{argument}`"
    if comm.any(hasattr(source, "tocsr") or (is_prepared(source) and not _is_empty(source))):
        data = read_data(comm, source, ReadOptions())
        users, items = take(data.users.local, data.pairs.users()), data.items.texts(comm, data.pairs.items)
        return GivenPairs(users, items, name, strict=bool(paths))
    with unchanged(comm, paths), comm.together():
        tables = [one for one in sources_in(source) if not (is_path(one) or _is_empty(one))]
        parts = [read_pairs(one, reading, rules, argument) for one in paths * (comm.rank == 0) + tables]
    users, items = (pa.concat_arrays([texts_of([]), *(part[side] for part in parts)]) for side in (0, 1))
    if paths:
        users, items = _shared(comm, users), _shared(comm, items)
    return GivenPairs(users, items, name, strict=bool(paths))


def titles_for(
    comm: Comm, model: Model, source: Any, column: str | None, reading: ReadOptions
) -> pa.Array | None:
    """The titles of this rank's share of the model's items, from rank 0's files or table."""
    if source is None:
        return None
    from mpirank.query.side_files import read_titles

    with unchanged(comm, files_of(source)), comm.together():
        sources = files_of(source) or [source]
        found = read_titles(sources, reading, column) if comm.rank == 0 else [texts_of([])] * 2
    return match_titles(comm, model.seen.items, *found)
