"""The `mpirank` program."""

import atexit
import gc
import logging
import os
import sys
from importlib import import_module

import click

from mpirank.comm.launcher import take_arguments
from mpirank.comm.places import given_place

_COMMANDS = {  # for each module, in the order of `--help`
    "data": ["prepare", "split", "info", "generate"],
    "train": ["train", "tune"],
    "query": ["evaluate", "recommend", "predict", "similar", "export"],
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


def _stand_in_for_closed_streams() -> None:
    """Or a file that we open would get the stream's number, and its text. Printing a result stays an error."""
    for name, flags in ("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY):
        if getattr(sys, name) is None:
            os.set_inheritable(number := os.open(os.devnull, flags), True)
            setattr(sys, name, os.fdopen(number, "r" if name == "stdin" else "w"))


def main() -> None:
    _stand_in_for_closed_streams()
    atexit.register(gc.freeze)  # or Python spends a tenth of a second collecting numba's objects as it exits
    # One BLAS thread a rank. The libraries read these when they load, which has not happened yet.
    for library in ("OPENBLAS", "MKL", "OMP", "BLIS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    place = given_place()
    speaks = place is None or place.speaks
    messages = logging.getLogger("mpirank")
    messages.addHandler(logging.StreamHandler())
    messages.setLevel(logging.INFO if place is None or place.rank == 0 else logging.WARNING)
    try:
        sys.exit(program(take_arguments(), prog_name="mpirank", standalone_mode=False))
    except OSError as error:  # in printing the help
        sys.stderr.write(f"error: {error}\n")
        os._exit(1)
    except click.Abort:
        sys.exit("interrupted" if speaks else 1)
    except click.ClickException as error:
        if speaks:
            error.show()
        sys.exit(error.exit_code)
