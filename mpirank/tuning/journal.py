"""Optuna's journal of finished trials, from which a search resumes. Only rank 0 has one."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mpirank.errors import InputError
from mpirank.training.checkpointing import first_difference

try:
    import optuna
    import tomli_w  # noqa: F401  (needed only after the first trial, which is late to find it missing)
    from optuna.storages.journal import JournalFileBackend
except ImportError as missing:
    raise InputError(f"tuning needs {missing.name}: run `pip install optuna tomli-w`") from None

_ADVICE = "delete it to start afresh, or name another output"
# One process writes, and a lock that a killed one left behind would block the next for ever.
_NO_LOCK: Any = SimpleNamespace(acquire=lambda: True, release=lambda: None)


def open_journal(path: Path | None, identity: dict[str, Any], defaults: dict[str, Any]) -> optuna.Study:
    """Open or start the journal; without a path it is in memory. `identity` is as for `first_difference`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if path and path.exists() and (text := path.read_bytes()):
        if not text.startswith(b'{"op_code"'):
            raise InputError(f"{path} is not a journal of trials; {_ADVICE}")
        if not text.endswith(b"\n"):  # a kill or a full disk cut the last record short
            with path.open("r+b") as file:
                file.truncate(text.rfind(b"\n") + 1)
    try:
        storage: Any = path and optuna.storages.JournalStorage(JournalFileBackend(str(path), _NO_LOCK))
        study = optuna.create_study(
            storage=storage, study_name="mpirank", direction="maximize", load_if_exists=True
        )
    except (ValueError, KeyError, TypeError, AssertionError):
        raise InputError(f"{path} is damaged; {_ADVICE}") from None
    if not study.trials:
        study.set_user_attr("search", identity | {"defaults": defaults})
    if "defaults" not in (search := study.user_attrs.get("search", {})):
        raise InputError(f"cannot resume: {path} is of an earlier version of mpirank; {_ADVICE}")
    if difference := first_difference(search, identity):
        raise InputError(f"cannot resume: {path} is of a search with {difference}; {_ADVICE}")
    return study
