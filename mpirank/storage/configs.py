"""Settings in TOML files: one key for each setting, and optionally `method`."""

import tomllib
from pathlib import Path
from typing import Any

from mpirank.errors import InputError
from mpirank.settings import Settings


def read_config(path: Path, kind: type[Settings]) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as UTF-8 TOML: {error}") from None
    if (method := values.pop("method", kind.method)) != kind.method:
        raise InputError(f"{path} holds settings for {method}, not for {kind.method}")
    return {name.replace("-", "_"): value for name, value in values.items()}
