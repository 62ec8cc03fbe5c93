import json
import pickle
import queue
import sys
from types import SimpleNamespace

import pyarrow as pa
import pytest

import mpirank
from mpirank.api import estimators, progress

EVENTS = pa.table(
    {"<b>who": [1, 1, 2, 2, 3], "item": [*"abbca"], "time": [f"2024-03-0{day}" for day in "15234"]}
)


@pytest.fixture(scope="module")
def parts():
    return mpirank.split(EVENTS, at="2024-03-05", user="<b>who")


def test_a_model_and_its_data_say_what_they_are(parts):
    model = mpirank.SVD(factors=2)
    assert (repr(model), model._repr_html_()) == ("SVD(factors=2)", None)
    assert repr(model.fit(parts[0])) == "<SVD(factors=2) trained on 3 users, 3 items, 4 pairs>"
    assert repr(parts[1]) == "<mpirank.Data of 1 user, 1 item, 1 pair>"
    assert "<th>factors</th><td>2</td>" in model._repr_html_()
    for html in (model._repr_html_(), parts[0]._repr_html_()):
        assert "<td>&lt;b&gt;who</td>" in html
        assert "<td>a split by time, at 2024-03-05 UTC</td>" in html


def test_metrics_print_as_a_table_and_stay_a_dict(parts):
    model = mpirank.Popular().fit(parts[0])
    for metrics in (model.evaluate(parts[1], [1, 2]), mpirank.evaluate(model, parts[1], [1, 2])):
        assert json.loads(json.dumps(metrics)) == metrics == pickle.loads(pickle.dumps(metrics))
        assert repr(metrics).splitlines()[:2] == [
            "           @1                @2",
            "precision  1.0000 ± 0.0000   0.5000 ± 0.0000",
        ]
        metrics["by@<i>"] = "me"
        assert "<th>coverage</th><td>0.3333</td><td>0.6667</td></tr></tbody>" in metrics._repr_html_()


@pytest.fixture
def shown(monkeypatch):
    """What a notebook is sent."""
    sent = queue.Queue()

    def display(forms, **_):
        sent.put(forms["text/html"])
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    return sent


def test_a_short_fit_shows_nothing(parts, shown, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 600)
    mpirank.Popular().fit(parts[0])
    assert shown.empty()


def test_a_long_fit_shows_its_steps_and_how_it_ended(parts, shown, monkeypatch):
    def train_until_shown(*arguments, train=estimators.train, **keywords):
        model = train(*arguments, **keywords)
        while 'value="3" max="3"' not in (html := shown.get(timeout=30)):
            pass
        assert "epoch 3/3  loss" in html
        return model

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.01)
    monkeypatch.setattr(estimators, "train", train_until_shown)
    mpirank.BPR(factors=16, epochs=3).fit(parts[0], ranks=2)
    assert shown.queue[-1].endswith("trained</code>")
