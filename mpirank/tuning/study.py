"""Optuna's part: the journal of finished trials, and proposals from them. Only rank 0 has a study."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mpirank.errors import InputError
from mpirank.tuning.space import Ladder, Point, Space
from mpirank.tuning.strategy import Trials
from mpirank.tuning.trials import Outcome

try:
    import optuna
    import tomli_w  # noqa: F401  (needed only after the first trial, which is late to find it missing)
    from optuna.storages.journal import JournalFileBackend
except ImportError as missing:
    raise InputError(f"tuning needs {missing.name}: run `pip install optuna tomli-w`") from None

_DIFFERENCES = {
    "method": "another method",
    "data": "other data",
    "valid": "another split or other validation data",
    "metric": "another metric",
    "pinned": "other pinned settings",
}


class Study:
    def __init__(self, path: Path, identity: dict[str, Any], space: Space) -> None:
        """Open or start the journal. `identity` has a value for each key of _DIFFERENCES."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        advice = "delete it to start afresh, or name another output"
        if path.exists() and (text := path.read_bytes()):
            if not text.startswith(b'{"op_code"'):
                raise InputError(f"{path} is not a journal of trials; {advice}")
            if not text.endswith(b"\n"):  # a kill or a full disk cut the last record short
                with path.open("r+b") as file:
                    file.truncate(text.rfind(b"\n") + 1)
        try:
            storage = optuna.storages.JournalStorage(JournalFileBackend(str(path)))
            self._study = optuna.create_study(
                storage=storage, study_name="mpirank", direction="maximize", load_if_exists=True
            )
        except (ValueError, KeyError, TypeError, AssertionError):
            raise InputError(f"{path} is damaged; {advice}") from None
        if not self._study.trials:
            self._study.set_user_attr("search", identity | {"ladders": space.ladders})
        search = self._study.user_attrs.get("search", {})
        for key, difference in _DIFFERENCES.items():
            if search.get(key) != identity[key]:
                raise InputError(f"cannot resume: {path} is of a search with {difference}; {advice}")
        # Defaults may follow the rank count, so a resumed search keeps the ladders that it began with.
        self.space = replace(space, ladders=[Ladder(*ladder) for ladder in search["ladders"]])
        self._rungs: dict[str, Any] = {
            ladder.name: optuna.distributions.IntDistribution(0, len(ladder.values) - 1)
            for ladder in self.space.ladders
        }

    def _point(self, rungs: dict[str, int]) -> Point:
        return tuple(rungs[name] for name in self._rungs)

    def trials(self) -> Trials:
        return {
            self._point(trial.params): Outcome(**trial.user_attrs["outcome"]) for trial in self._study.trials
        }

    def record(self, point: Point, outcome: Outcome) -> None:
        """A trial without a score counts as pruned: TPE steers clear of those, but ignores failures."""
        states = optuna.trial.TrialState
        self._study.add_trial(
            optuna.trial.create_trial(
                state=states.PRUNED if outcome.score is None else states.COMPLETE,
                value=outcome.score,
                params=dict(zip(self._rungs, point, strict=True)),
                distributions=self._rungs,
                user_attrs={"settings": self.space.values(point), "outcome": asdict(outcome)},
            )
        )

    def propose(self) -> Point:
        """By TPE. It is asked in a copy, so that the journal holds only what was run to its end."""
        trials = self._study.get_trials(deepcopy=False)
        seed = (self.space.pinned.as_dict()["seed"] + len(trials)) % 2**32
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=True, seed=seed)
        copy = optuna.create_study(direction="maximize", sampler=sampler)
        copy.add_trials(trials)
        return self._point(copy.ask(self._rungs).params)
