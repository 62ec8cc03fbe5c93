"""DuckDB, set up so that it guesses nothing and fetches nothing."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

_BATCH_ROWS = 2**17


class Refused(Exception):
    """DuckDB could not do a query."""


def literal(text: str) -> str:
    """Text as a constant. Binding it as a parameter would import pandas."""
    return "'" + text.replace("'", "''") + "'"


def query(text: str, threads: int = 1, **tables: pa.Table) -> Iterator[pa.RecordBatch]:
    """The rows of a query, in the order of its input."""
    import duckdb  # 0.1 s, which most logs do not need

    settings: dict[str, Any] = {"threads": threads, "temp_directory": ""}
    settings |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=settings) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            for name, table in tables.items():
                connection.register(name, table.__arrow_c_stream__())
            yield from connection.sql(text).to_arrow_reader(_BATCH_ROWS)
        except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
            raise Refused(str(error)) from None
