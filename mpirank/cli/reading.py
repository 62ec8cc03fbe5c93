"""The options of every command that reads a log."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from mpirank.errors import InputError
from mpirank.ingest.options import FORMATS, ReadOptions

_OPTIONS = [
    click.option("--user", metavar="COL", help="The log's column of users: a name, or a position from 1."),
    click.option("--item", metavar="COL", help="Its column of items."),
    click.option(
        "--value", metavar="COL|none", help="Its column of ratings or counts; 0 or less is dropped."
    ),
    click.option("--time", metavar="COL|none", help="Its column of times."),
    click.option("--min-value", type=float, metavar="X", help="Drop the rows with a lower value."),
    click.option("--min-user-count", type=int, metavar="N", help="Keep the users with N items or more."),
    click.option("--min-item-count", type=int, metavar="N", help="Keep the items with N users or more."),
    click.option("--format", type=click.Choice(FORMATS), help="lists: each line is `user item item ...`."),
    click.option("--delimiter", metavar="S", help="What separates the cells, such as ';' or tab."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--quotes/--no-quotes", default=None, help='Whether " encloses cells or is plain text.'),
    click.option("--encoding", metavar="NAME", help="Such as cp1252 or utf-16.  [default: utf-8]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in values."),
    click.option(
        "--time-format", metavar="FORMAT", help="day-first, month-first, or such as '%d.%m.%Y %H:%M'."
    ),
]


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives as one `reading: ReadOptions`."""

    @functools.wraps(command)
    def with_reading(**options: Any) -> None:
        given = {field.name: options.pop(field.name, None) for field in fields(ReadOptions)}
        try:
            reading = ReadOptions(**{name: value for name, value in given.items() if value is not None})
        except InputError as error:
            name, rest = str(error).split(" ", 1)
            flag = f"--{name.replace('_', '-')}" if name in given else name
            raise click.UsageError(f"{flag} {rest}") from None
        command(reading=reading, **options)

    return functools.reduce(lambda decorated, option: option(decorated), _OPTIONS[::-1], with_reading)
