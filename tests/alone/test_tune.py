import math
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.data.dataset import Shape
from mpirank.data.generator import generate
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr.defaults import resolve
from mpirank.settings import LogRecipe
from mpirank.training.validation import Score
from mpirank.tuning.chooser import MOST_WORK, Chooser
from mpirank.tuning.journal import open_journal
from mpirank.tuning.search import Budget, Search, journal_of
from mpirank.tuning.space import Space
from tests.support import run_mpirank


def small(**more):
    return mpirank.BPR(**{"factors": 16, "epochs": 12} | more)


@pytest.fixture(scope="module")
def data():
    log = pa.concat_tables(generate(alone(), LogRecipe(users=300, items=150, interactions=6000)))
    return mpirank.prepare(log)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "best.toml"


@pytest.fixture
def tried(monkeypatch):
    """The settings, the score and the outcome in words of each trial that runs."""
    trials, run = [], Search._try

    def recorded(self, settings, budget):
        trials.append((settings.given(), *run(self, settings, budget)))
        return trials[-1][1:]

    monkeypatch.setattr(Search, "_try", recorded)
    return trials


@pytest.fixture
def chooser():
    shape = Shape(300, 150, 6000)
    space = Space(BPRSettings(), resolve(BPRSettings(), shape, lambda: 1).as_dict(), shape)
    return Chooser(open_journal(None, {}, space.defaults), space)


def scored(mean, noise=0.0):
    return Score(mean, ((mean + noise * np.resize([1, -1], 40)) / 40).tolist())


@pytest.mark.parametrize("estimator", [small(), mpirank.SVD()], ids=["bpr", "svd"])
def test_the_first_trial_is_the_defaults_scored_as_evaluate_does(data, output, tried, estimator):
    best = mpirank.tune(estimator, data, metric="recall@5", trials=1, output=output)
    [(settings, score, _)] = tried
    assert settings.items() <= estimator.fit(data).info()["settings"].items()
    training, valid = mpirank.split(data, fraction=0.1)
    assert score.mean == pytest.approx(best.fit(training).evaluate(valid, 5)["recall@5"])
    assert sum(score.parts) == pytest.approx(score.mean)
    assert tomllib.loads(output.read_text()) == settings | {"method": estimator.method}


@pytest.mark.parametrize("ranks", [1, 2])
def test_it_mends_defaults_that_suit_a_pinned_setting_badly(data, ranks):
    training, test = mpirank.split(data)
    given = small(epochs=1, start="random")
    best = mpirank.tune(given, training, trials=12, fraction=0.2, ranks=ranks)
    assert given.given().items() < best.given().items()
    assert not hasattr(best, "item_factors_")
    assert best.fit(training).evaluate(test)["ndcg@10"] > 1.1 * given.fit(training).evaluate(test)["ndcg@10"]


def test_a_resumed_search_is_the_uninterrupted_one(data, output, tried):
    pinned = small(negatives=2, learning_rate=0.1)  # one range, so the queue's steps end and TPE begins
    mpirank.tune(pinned, data, trials=12, output=output.with_name("whole.toml"))
    for trials in (2, 9, 12, 12):
        mpirank.tune(pinned, data, trials=trials, output=output)
        with journal_of(output).open("a") as journal:
            journal.write('{"op_code": 4, "wor')  # as a kill would leave it
    settings = [settings for settings, *_ in tried]
    assert settings[:12] == settings[12:]
    assert len({one["regularization"] for one in settings}) == 12
    assert output.read_text() == output.with_name("whole.toml").read_text()


def test_a_lock_that_a_killed_search_left_behind_holds_nothing_up(data, output, tried):
    output.with_name("best.toml.journal.lock").symlink_to(journal_of(output))
    mpirank.tune(small(), data, trials=2, output=output)
    assert len(tried) == 2


def test_the_journal_of_another_search_is_refused(data, output):
    call = {"estimator": small(), "data": data, "output": output}
    mpirank.tune(**call, trials=1)
    before = output.read_text()
    for change, told in [
        ({"data": mpirank.split(data)[0]}, "other data"),
        ({"by": "last"}, "another split"),
        ({"metric": "map@10"}, "another metric"),
        ({"estimator": small(negatives=3)}, r"other settings \(negatives\)"),
        ({"estimator": mpirank.SVD()}, "another method"),
    ]:
        with pytest.raises(mpirank.InputError, match=told):
            mpirank.tune(**call | change, trials=2)
    assert output.read_text() == before
    journal_of(output).write_text("my notes")
    with pytest.raises(mpirank.InputError, match="not a journal"):
        mpirank.tune(**call, trials=2)


def test_diverged_trials_do_not_end_the_search_and_are_never_written(data, output, tried):
    with pytest.raises(mpirank.MpirankError, match="no model came of 3 trials"):
        mpirank.tune(small(learning_rate=50.0, regularization=0.0), data, trials=3, output=output)
    assert [outcome for *_, outcome in tried] == ["diverged"] * 3
    assert not output.exists()


def test_a_trial_is_dropped_only_behind_every_finished_one(chooser):
    for look in (0.20, 0.21, 0.22, 0.23, 0.24):
        chooser.ask(math.inf)
        assert not chooser.should_drop(0, look)
        chooser.tell(scored(0.3), 1)
    for look, dropped in ((0.205, False), (0.19, True)):
        chooser.ask(math.inf)
        assert chooser.should_drop(0, look) == dropped


def test_a_trial_ends_early_when_it_is_dropped_or_past_the_deadline(data, tried, monkeypatch, caplog):
    monkeypatch.setattr(Chooser, "should_drop", lambda chooser, *_: len(chooser.trials) == 1)
    monkeypatch.setattr(Budget, "seconds_left", lambda _: next(seconds, -1) if len(tried) == 2 else 99)
    seconds = iter([99] * 4)
    with caplog.at_level("INFO"):
        mpirank.tune(small(), data)
    assert [outcome for *_, outcome in tried][1:] == ["dropped in epoch 3"]
    assert "time ran out during trial 3" in caplog.text


def test_a_spent_budget_leaves_the_defaults(data, output, tried, monkeypatch):
    monkeypatch.setattr(Budget, "seconds_left", lambda _: -1)
    mpirank.tune(small(), data, output=output)
    assert not tried
    assert output.read_text().startswith("# the defaults, untried")


def test_the_search_ends_when_nothing_is_left_to_try(data, tried):
    mpirank.tune(mpirank.SVD(factors=8, weighting="none"), data, trials=9)
    assert len(tried) == 1


@pytest.mark.parametrize(
    ("scores", "winner"),
    [
        ([scored(0.30), scored(0.32, noise=0.1)], 0),
        ([scored(0.30), scored(0.32, noise=0.1), scored(0.31, noise=0.01)], 2),
        ([None, scored(0.32, noise=0.1), scored(0.31, noise=0.01)], 1),
    ],
)
def test_the_defaults_stay_unless_clearly_beaten(chooser, scores, winner):
    for score in scores:
        chooser.ask(math.inf)
        chooser.tell(score, 1)
    assert chooser.winner().number == winner


def test_no_trial_costs_more_than_allowed_even_where_more_work_always_pays(chooser):
    space, works = chooser.space, []
    assert space.work({name: one.high for name, one in space.ranges.items()}) > 4 * MOST_WORK
    for seconds in [math.inf] * 25 + [6]:
        works.append(space.work(chooser.ask(seconds)))
        assert works[-1] <= min(seconds, MOST_WORK)
        chooser.tell(scored(works[-1]), seconds=works[-1])
    assert len({str(space.values(trial.params)) for trial in chooser.trials}) == 26
    assert max(works[:12]) > MOST_WORK / 2


def test_train_takes_what_the_command_writes(data, output, tmp_path):
    data.save(path := tmp_path / "data.h5")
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
