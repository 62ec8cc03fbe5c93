"""Options that several commands share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import click

from mpirank.cli.ranks import PATH, Command
from mpirank.ingest.options import ReadOptions
from mpirank.settings import METRIC, Settings, flag_of

Decorator = Callable[[Command], Command]


def stacked(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def settings_options(kind: type[Settings], *left_out: str) -> Decorator:
    """An option for each setting. One that is not given arrives as None, so a file or a default can fill it."""

    def option(setting: dataclasses.Field[Any]) -> Decorator:
        value_type, text, flag = setting.metadata["kind"], setting.metadata["help"], flag_of(setting.name)
        if value_type is bool:
            return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=text)
        text += "" if setting.default is None else f"  [default: {setting.default}]"
        value_type = click.Choice(value_type) if isinstance(value_type, tuple) else value_type
        return click.option(flag, type=value_type, help=text, metavar=setting.metadata.get("metavar"))

    return stacked(*(option(setting) for setting in dataclasses.fields(kind) if setting.name not in left_out))


def taken(kind: type[Settings], options: dict[str, Any]) -> dict[str, Any]:
    """Take the values of some settings out of a command's options."""
    return {setting.name: options.pop(setting.name, None) for setting in dataclasses.fields(kind)}


def reading_of(options: dict[str, Any]) -> ReadOptions:
    return ReadOptions.checked(taken(ReadOptions, options))


def file_option(name: str, text: str, **more: Any) -> Decorator:
    return click.option(*name.split(), type=PATH, help=text, **more)


reading_options = settings_options(ReadOptions)
data_argument = click.argument("data", nargs=-1, required=True, type=PATH)
model_argument = click.argument("model", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
metric_option = click.option("--metric", default=METRIC, show_default=True, help="What to validate by.")
list_options = stacked(
    click.option("-k", default=10, type=click.IntRange(1), show_default=True, help="Length of each list."),
    file_option("-o --output", "A .csv, .tsv or .parquet file.  [default: CSV on stdout]"),
    file_option("--only", "List only these ids: one a line, or a table's column.", multiple=True),
    file_option("--exclude", "Never list these ids, likewise.", multiple=True),
)
title_options = stacked(
    file_option("--titles", "Add titles from this table of items, or from the log itself.", multiple=True),
    click.option("--title-column", help="Which column of --titles holds them."),
)
repeats_option = click.option(
    "--repeats", is_flag=True, help="List seen items too, and count an item bought again."
)
