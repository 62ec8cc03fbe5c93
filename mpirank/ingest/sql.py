"""DuckDB, set up so that it guesses nothing and fetches nothing."""

import glob
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mpirank.errors import InputError
from mpirank.ingest.text_files import TextFile

_BATCH_ROWS = 2**17


class Refused(Exception):
    """DuckDB could not do a query."""


def literal(text: str) -> str:
    """Text as a constant. Binding it as a parameter would import pandas."""
    return "'" + text.replace("'", "''") + "'"


def file_arguments(file: TextFile) -> str:
    """A UTF-8 file, as the first arguments of a reader."""
    name = str(file.path.absolute())
    if any("\ud800" <= letter <= "\udfff" for letter in name):
        raise InputError(f"the name of {name!r} is not UTF-8; rename it")
    compression = literal(file.compression or "none")
    return f"{literal(glob.escape(name))}, compression={compression}, hive_partitioning=false"


def query(text: str, threads: int = 1, **tables: pa.Table) -> Iterator[pa.RecordBatch]:
    """The rows of a query, in the order of its input."""
    import duckdb  # 0.1 s, which most logs do not need

    settings: dict[str, Any] = {
        "threads": threads,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
    }
    with duckdb.connect(config=settings) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            for name, table in tables.items():
                connection.register(name, table.__arrow_c_stream__())
            yield from connection.sql(text).to_arrow_reader(_BATCH_ROWS)
        except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
            raise Refused(str(error)) from None
