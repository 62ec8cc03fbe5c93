"""The `mpirank` program."""

import logging
import os
import sys
from importlib import import_module

import click

from mpirank.comm.launcher import given_place

_COMMANDS = {  # for each module, in the order of `--help`
    "data": ["prepare", "split", "info", "generate"],
    "train": ["train", "tune"],
    "query": ["evaluate", "recommend", "similar", "export"],
    "report": ["report", "demo"],
    "doctor": ["doctor"],
}
_MODULES = {name: f"mpirank.cli.{module}" for module, names in _COMMANDS.items() for name in names}


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(_MODULES[name]), name) if name in _MODULES else None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="mpirank")
def program() -> None:
    """Recommendations from a log of who touched what, on a laptop or a cluster."""


def main() -> None:
    # One BLAS thread a rank. The libraries read these when they load, which has not happened yet.
    for library in ("OPENBLAS", "MKL", "OMP", "BLIS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    place = given_place()
    speaks = place is None or place.rank == 0
    messages = logging.getLogger("mpirank")
    messages.addHandler(logging.StreamHandler())
    messages.setLevel(logging.INFO if speaks else logging.WARNING)
    try:
        sys.exit(program(prog_name="mpirank", standalone_mode=False))
    except click.Abort:
        sys.exit("interrupted" if speaks else 1)
    except click.ClickException as error:
        if speaks:
            error.show()
        sys.exit(error.exit_code)
