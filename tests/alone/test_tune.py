import math
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.errors import InputError, MpirankError
from mpirank.evaluation.scoring import evaluate
from mpirank.evaluation.splits import split
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.synthetic import generate
from mpirank.settings import BPRSettings, LogRecipe, SplitRule, SVDSettings
from mpirank.storage.exports import save_data
from mpirank.training.loop import train
from mpirank.tuning import strategy
from mpirank.tuning.search import Budget, journal_of, tune
from mpirank.tuning.space import MOST_WORK, Space
from mpirank.tuning.trials import Outcome, OutOfTime, TrialRunner
from tests.support import run_mpirank

SMALL = BPRSettings(factors=16, epochs=12)


@pytest.fixture(scope="module")
def data():
    log = pa.concat_tables(generate(alone(), LogRecipe(users=300, items=150, interactions=6000)))
    return read_data(alone(), log, ReadOptions(), ["times"])


@pytest.fixture(scope="module")
def parts(data):
    return split(alone(), data, SplitRule())


@pytest.fixture
def output(tmp_path):
    return tmp_path / "best.toml"


@pytest.fixture
def tried(monkeypatch):
    """The settings and the outcome of each trial that runs."""
    trials, run = [], TrialRunner.run

    def recorded(self, settings, *rest):
        trials.append((settings.as_dict(), run(self, settings, *rest)))
        return trials[-1][1]

    monkeypatch.setattr(TrialRunner, "run", recorded)
    return trials


def finished(score, noise=0.0):
    groups = (score + noise * np.resize([1, -1], 40)) / 40
    return Outcome(score, group_scores=groups.tolist(), seconds=1)


@pytest.mark.parametrize("pinned", [SMALL, SVDSettings()], ids=["bpr", "svd"])
def test_the_first_trial_is_the_defaults_scored_as_evaluate_does(data, parts, output, tried, pinned):
    tune(alone(), data, parts, pinned, "recall@5", Budget(trials=1), output)
    [(settings, outcome)] = tried
    given = {name: value for name, value in settings.items() if value is not None}
    assert given.items() <= train(alone(), data, pinned).settings.as_dict().items()
    model = train(alone(), parts.train, type(pinned)(**given))
    assert outcome.score == pytest.approx(evaluate(alone(), model, parts.test, [5])["recall@5"])
    assert tomllib.loads(output.read_text()) == given | {"method": pinned.method}


def test_it_mends_defaults_that_suit_a_pinned_setting_badly(data, parts, output, tried):
    best = tune(alone(), data, parts, replace(SMALL, epochs=4), "ndcg@10", Budget(trials=12), output)
    assert all((settings["factors"], settings["epochs"]) == (16, 4) for settings, _ in tried)
    (score,) = [outcome.score for settings, outcome in tried if settings == best.as_dict()]
    assert score > 1.1 * tried[0][1].score


def test_a_resumed_search_is_the_uninterrupted_one(data, parts, output, tried):
    pinned = replace(SMALL, negatives=2, learning_rate=0.1)  # one ladder, so the climb ends and TPE begins
    tune(alone(), data, parts, pinned, "ndcg@10", Budget(trials=12), output.with_name("whole.toml"))
    for trials in (2, 9, 12, 12):
        tune(alone(), data, parts, pinned, "ndcg@10", Budget(trials=trials), output)
        with journal_of(output).open("a") as journal:
            journal.write('{"op_code": 4, "wor')  # as a kill would leave it
    settings = [settings for settings, _ in tried]
    assert settings[:12] == settings[12:]
    assert len({one["regularization"] for one in settings}) == 12
    assert output.read_text() == output.with_name("whole.toml").read_text()


def test_the_journal_of_another_search_is_refused(data, parts, output):
    call = {"dataset": data, "split": parts, "pinned": SMALL, "metric": "ndcg@10"}
    tune(alone(), **call, budget=Budget(trials=1), output=output)
    before = output.read_text()
    for change, told in [
        ({"dataset": parts.train}, "other data"),
        ({"split": split(alone(), data, SplitRule(by="last"))}, "another split"),
        ({"metric": "map@10"}, "another metric"),
        ({"pinned": replace(SMALL, negatives=3)}, "other pinned"),
        ({"pinned": SVDSettings()}, "another method"),
    ]:
        with pytest.raises(InputError, match=told):
            tune(alone(), **call | change, budget=Budget(trials=2), output=output)
    assert output.read_text() == before
    journal_of(output).write_text("my notes")
    with pytest.raises(InputError, match="not a journal"):
        tune(alone(), **call, budget=Budget(trials=2), output=output)


def test_diverged_trials_do_not_end_the_search_and_are_never_written(data, parts, output, tried):
    pinned = replace(SMALL, learning_rate=50.0, regularization=0.0)
    with pytest.raises(MpirankError, match="none of the 3 trial"):
        tune(alone(), data, parts, pinned, "ndcg@10", Budget(trials=3), output)
    assert [outcome.why_not for _, outcome in tried] == ["diverged"] * 3
    assert not output.exists()


def test_a_trial_ends_early_below_its_floor_or_past_the_deadline(parts):
    runner = TrialRunner(alone(), parts, "ndcg@10", math.inf)
    good = runner.run(replace(SMALL, learning_rate=0.2), [0, 0], True)
    floors = strategy.floors({(0,): good})
    assert runner.run(replace(SMALL, learning_rate=0.2), floors, False).score == good.score
    assert runner.run(replace(SMALL, learning_rate=1e-6), floors, False).why_not == "dropped in epoch 3"
    with pytest.raises(OutOfTime):
        TrialRunner(alone(), parts, "ndcg@10", -math.inf).run(SMALL, floors, False)


def test_a_spent_budget_leaves_the_defaults(data, parts, output, tried):
    tune(alone(), data, parts, SMALL, "ndcg@10", Budget(seconds=1, started=-math.inf), output)
    assert not tried
    assert output.read_text().startswith("# the defaults, untried")


def test_the_search_ends_when_nothing_is_left_to_try(data, parts, output, tried):
    tune(alone(), data, parts, SVDSettings(factors=8, weighting="none"), "ndcg@10", Budget(trials=9), output)
    assert len(tried) == 1


def test_the_defaults_stay_unless_clearly_beaten(data):
    space = Space.around_defaults(alone(), data, SMALL)
    lucky, better = space.moved(space.origin, 0, 1), space.moved(space.origin, 0, 2)
    trials = {space.origin: finished(0.30), lucky: finished(0.32, noise=0.1)}
    assert strategy.winner(space, trials) == space.origin
    assert strategy.winner(space, trials | {better: finished(0.31, noise=0.01)}) == better
    assert strategy.winner(space, trials | {space.origin: Outcome(why_not="diverged")}) == lucky


def test_no_trial_costs_more_than_allowed_even_where_more_work_always_pays(data):
    space, trials = Space.around_defaults(alone(), data, BPRSettings()), {}
    dearest = tuple(len(ladder.values) - 1 for ladder in space.ladders)
    assert space.work(dearest) > 4 * MOST_WORK
    for most_work in [math.inf] * 40 + [4] * 3:
        point = strategy.next_point(space, trials, most_work, lambda: dearest)
        assert point not in trials
        assert space.work(point) <= min(most_work, MOST_WORK)
        trials[point] = finished(space.work(point))
    assert max(map(space.work, list(trials)[:12])) > MOST_WORK / 2


def test_train_takes_what_the_command_writes(data, output, tmp_path):
    save_data(alone(), path := tmp_path / "data.h5", data)
    pins = ["--factors", 16, "--epochs", 4, "--seed", 7]
    told = run_mpirank("tune", "bpr", path, "-o", output, "--trials", 4, "--by", "users", *pins).stderr
    assert told.count("\ntrial ") == 4
    run_mpirank("train", "bpr", path, "-o", tmp_path / "model.h5", "--config", output)
    written = tomllib.loads(output.read_text())
    assert (written.pop("method"), written["seed"]) == ("bpr", 7)
    assert written.items() <= mpirank.load(tmp_path / "model.h5").info()["settings"].items()
    assert "also an input" in run_mpirank("tune", "svd", path, "-o", path, status=2).stderr
    told = run_mpirank("tune", "svd", path, "-o", output, "--valid", path, "--by", "last", status=2).stderr
    assert "do not apply" in told


def test_without_optuna_it_says_what_to_install(output):
    program = "import sys; sys.modules['optuna'] = None; from mpirank.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "tune", "bpr", "log.csv", "-o", output],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "pip install optuna" in done.stderr
