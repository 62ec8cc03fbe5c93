"""Options that several commands share."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mpirank.cli.ranks import PATH, Command
from mpirank.settings import Settings

Decorator = Callable[[Command], Command]


def stacked(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def settings_options(kind: type[Settings]) -> Decorator:
    """An option for each setting. One that is not given arrives as None, so a file or a default can fill it."""

    def option(setting: dataclasses.Field[Any]) -> Decorator:
        value_type, text = setting.metadata["kind"], setting.metadata["help"]
        flag = setting.name.replace("_", "-")
        if value_type is bool:
            return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
        text += "" if setting.default is None else f"  [default: {setting.default}]"
        return click.option(
            f"--{flag}",
            type=click.Choice(value_type) if isinstance(value_type, tuple) else value_type,
            help=text,
        )

    return stacked(*map(option, dataclasses.fields(kind)))


def file_option(name: str, text: str, **more: Any) -> Decorator:
    return click.option(*name.split(), type=PATH, help=text, **more)


def present(*paths: Path | tuple[Path, ...] | None) -> list[Path]:
    """The paths of some arguments and options, as one list."""
    return [path for given in paths for path in (given if isinstance(given, tuple) else [given]) if path]


data_argument = click.argument("data", nargs=-1, required=True, type=PATH)
model_argument = click.argument("model", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
metric_option = click.option("--metric", default="ndcg@10", show_default=True, help="What to validate by.")
list_options = stacked(
    click.option("-k", default=10, type=click.IntRange(1), show_default=True, help="Length of each list."),
    file_option("-o --output", "A .csv, .tsv or .parquet file.  [default: CSV on stdout]"),
    file_option("--only", "List only these ids, one a line.", multiple=True),
    file_option("--exclude", "Never list these ids, one a line.", multiple=True),
)
title_options = stacked(
    file_option(
        "--titles", "Add titles from this table of items, which may be the log itself.", multiple=True
    ),
    click.option("--title-column", help="Which column of --titles holds them."),
)
