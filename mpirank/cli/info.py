from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import (
    json_option,
)
from mpirank.cli.ranks import PATH, on_ranks

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@click.argument("file", type=PATH)
@json_option
@on_ranks(None)
def info(comm: "Comm", file: Path, as_json: bool) -> None:
    """Describe a data set, a model or a checkpoint."""
    import json

    from mpirank.cli.printing import outline
    from mpirank.storage.models import describe_file

    facts = describe_file(comm, file)
    if comm.rank == 0:
        print(json.dumps(facts) if as_json else "\n".join(outline(facts | {"history": None})))
