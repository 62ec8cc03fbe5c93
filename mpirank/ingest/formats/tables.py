"""What every form of log can do, and the forms whose columns have types."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpirank.errors import InputError
from mpirank.ingest.cells.arrays import BadCell, is_text, trimmed, whole
from mpirank.ingest.formats.columns import Heading

_BATCH_ROWS, _HEAD_ROWS = 2**19, 300


@dataclass(frozen=True)
class Part:
    """One of some equal parts of a table."""

    number: int = 0
    count: int = 1
    threads: int = 1


class Table(ABC):
    heading: Heading
    form: str  # for the user to check
    divisible = False  # whether it can be read in parts
    has_quoting = False  # whether a stray quote could join its rows

    @abstractmethod
    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        """The cells of some different columns, in the table's order."""

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        """Where a row is, given its number in the part and some of its cells, trimmed."""
        return f"{self.heading.source}, row {row + 1}"

    def error(self, part: Part, first_row: int, batch: dict[int, pa.Array], bad: BadCell) -> InputError:
        """The error for a cell of a batch, which is given by column and began at a row of the part."""
        texts = {column: cells[bad.row :][:1] for column, cells in batch.items() if is_text(cells)}
        cells = {column: trimmed(cell)[0].as_py() for column, cell in texts.items()}
        return InputError(f"{self.place(part, first_row + bad.row, cells)}: {bad.problem}")


def _of_times(types: Iterable[Any]) -> tuple[int, ...]:
    return tuple(
        place for place, kind in enumerate(types) if str(kind).lower().startswith(("timestamp", "datetime"))
    )


def _flattened(table: pa.Table) -> pa.Table:
    """A field of a struct becomes a column with dots in its name."""
    return _flattened(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _with_its_index(frame: Any) -> Any:
    """A pandas table with the named levels of its index as last columns, as `groupby` leaves the ids there."""
    if frame.ndim == 1 and frame.index.nlevels > 1:
        frame = frame.to_frame("count" if frame.name in (None, *frame.index.names) else frame.name)
    if frame.ndim == 1 or (list(frame.columns) == list(range(frame.shape[1])) and not frame.columns.name):
        return frame
    levels = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
    return frame.assign(**{name: frame.index.get_level_values(name) for name in levels}) if levels else frame


def is_frame(source: Any) -> bool:
    return any(hasattr(source, name) for name in ("iloc", "to_series", "__arrow_c_stream__"))


class Frame(Table):
    """A pandas, Polars or Arrow table."""

    form = "in memory"

    def __init__(self, frame: Any, source: str) -> None:
        if hasattr(frame, "tocsr"):
            raise InputError(
                "a sparse matrix cannot be in a list of data; give it alone, or as a table of pairs"
            )
        if not is_frame(frame):
            kinds = "a path, a scipy sparse matrix, or a pandas, Polars or Arrow table"
            raise InputError(f"a log must be {kinds}, not {type(frame).__name__}")
        if not hasattr(frame, "iloc") and not hasattr(frame, "to_series"):
            try:
                frame = pa.RecordBatchReader.from_stream(frame).read_all()
            except pa.ArrowException as error:
                raise InputError(f"{source} is not a table with columns: {error}") from None
        if hasattr(frame, "iloc"):
            frame = _with_its_index(frame)
        if not hasattr(frame, "columns"):
            raise InputError(f"{source} is a single column; a log needs users and items")
        self._frame = frame = _flattened(frame) if isinstance(frame, pa.Table) else frame
        names = frame.column_names if isinstance(frame, pa.Table) else list(frame.columns)
        if names == list(range(len(names))):
            rows = frame.iloc[:_HEAD_ROWS, :3].itertuples(index=False) if names and len(frame) else ()
            self.heading = Heading.numbered(source, len(names), ([*map(str, row)] for row in rows))
        else:
            types = frame.schema.types if isinstance(frame, pa.Table) else frame.dtypes
            self.heading = Heading(source, tuple(map(str, names)), of_times=_of_times(types))

    def __len__(self) -> int:
        return len(self._frame)

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        yield [whole(self._column(column)) for column in columns]

    def _column(self, column: int) -> pa.Array | pa.ChunkedArray:
        if isinstance(self._frame, pa.Table):
            cells = self._frame.column(column)
            return cells.cast(pa.large_string()) if cells.type == pa.string() else cells  # may pass 2 GiB
        if hasattr(self._frame, "iloc"):
            try:
                return pa.array(self._frame.iloc[:, column], from_pandas=True)
            except (pa.ArrowException, OverflowError, UnicodeError) as error:
                name = f"{self.heading.source}: column {self.heading.names[column]!r}"
                raise InputError(f"{name} is not of one type ({error}); convert it with astype") from None
        return self._frame.to_series(column).to_arrow()


class ParquetFile(Table):
    form = "Parquet"
    divisible = True

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            schema = _flattened(pa.Table.from_batches([], file.schema_arrow)).schema
        self.heading = Heading(str(path), tuple(schema.names), of_times=_of_times(schema.types))

    def _open(self) -> Any:
        import pyarrow.parquet

        try:
            return pyarrow.parquet.ParquetFile(self._path, pre_buffer=False, buffer_size=2**20)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self._path} is not a whole Parquet file ({error}); copy or make it again")

    @staticmethod
    def _groups(file: Any, part: Part) -> range:
        return range(*(file.num_row_groups * place // part.count for place in (part.number, part.number + 1)))

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        names = [self.heading.names[column] for column in columns]
        with self._open() as file:
            groups = list(self._groups(file, part))
            try:
                batches = file.iter_batches(_BATCH_ROWS, groups, names, part.threads > 1) if groups else []
                for table in (_flattened(pa.Table.from_batches([batch])) for batch in batches):
                    yield [whole(table[name]) for name in names]
            except (pa.ArrowException, OSError, KeyError) as error:
                raise self._damaged(error) from None

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        with self._open() as file:
            before = range(self._groups(file, part).start)
            return super().place(part, row + sum(file.metadata.row_group(n).num_rows for n in before), cells)
