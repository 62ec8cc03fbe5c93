"""Settings in TOML files: one key for each setting, and optionally `method`."""

import tomllib
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.settings import Settings
from mpirank.storage.outputs import write_text


def read_config(path: Path, kind: type[Settings]) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as UTF-8 TOML: {error}") from None
    if (method := values.pop("method", kind.method)) != kind.method:
        raise InputError(f"{path} holds settings for {method}, not for {kind.method}")
    return {name.replace("-", "_"): value for name, value in values.items()}


def write_config(comm: Comm, path: Path, settings: Settings, comment: str) -> None:
    """Collective. The settings that are not left open, under a one-line comment."""
    import tomli_w  # comes with the `tune` extra

    text = tomli_w.dumps({"method": settings.method} | settings.given())
    write_text(comm, path, lambda: f"# {comment}\n{text}")
