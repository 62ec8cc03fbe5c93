"""Python has what the commands have, with the same results and in its own words."""

import inspect
import json
import logging
import re

import pandas as pd
import pytest

import mpirank
from mpirank.api.calls import as_keywords
from mpirank.methods import METHODS
from mpirank.training.checkpointing import Checkpointer
from tests.jobs import contents
from tests.support import run_mpirank


def test_prepare_and_split_give_the_files_of_the_commands(generated_log, tmp_path):
    flags = ["--train", "a.h5", "--test", "b.h5", "--history", "c.h5", "--by", "users", "--seed", 3]
    run_mpirank("split", generated_log, *flags, cwd=tmp_path)
    data = mpirank.prepare(frame := pd.read_csv(generated_log))
    for name, part in zip("abc", mpirank.split(data, by="users", seed=3), strict=True):
        part.save(tmp_path / "ours.h5")
        assert contents(tmp_path / "ours.h5") == contents(tmp_path / f"{name}.h5")
    data.save(tmp_path / "ours.h5")
    assert contents(mpirank.prepare(frame, tmp_path / "spilled.h5", memory_limit="64KB")) == contents(
        tmp_path / "ours.h5"
    )
    assert data.info() == json.loads(run_mpirank("info", tmp_path / "ours.h5", "--json").stdout)


def test_nothing_made_from_a_log_is_saved_over_it(generated_log):
    training, _ = mpirank.split(mpirank.prepare(generated_log))
    for made in (training, mpirank.Popular().fit(training)):
        with pytest.raises(mpirank.InputError, match="also an input"):
            made.save(generated_log)


def test_lists_in_a_table_score_as_their_model_does(generated_log):
    training, test = mpirank.split(generated_log)
    model = mpirank.SVD().fit(training)
    shuffled = model.recommend().to_pandas().sample(frac=1, random_state=0)
    of_lists = mpirank.evaluate(shuffled, test, history=training)
    assert of_lists["known_ndcg@10"] == pytest.approx(model.evaluate(test)["known_ndcg@10"])


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_interrupted_fit_carries_on_from_its_checkpoint(
    generated_log, tmp_path, monkeypatch, caplog, ranks
):
    def fit(**options):
        return mpirank.BPR(factors=16, epochs=6).fit(generated_log, ranks=ranks, **options).item_factors_

    def interrupted(self, state, settings, step, offer=Checkpointer.offer):
        offer(self, state, settings, step)
        if step == "epoch 3":
            raise KeyboardInterrupt

    with monkeypatch.context() as patches:
        patches.setattr(Checkpointer, "offer", interrupted)
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=tmp_path / "run", checkpoint_every=0)
    caplog.set_level(logging.INFO)
    assert (fit(checkpoint=tmp_path / "run", resume=True) == fit()).all()
    assert "resuming after epoch 3" in caplog.text
    assert not list(tmp_path.iterdir())


def test_a_report_names_its_models_and_shows_titles(generated_log, tmp_path):
    training, test = mpirank.split(generated_log)
    models, titles = [mpirank.SVD(factors=n).fit(training) for n in (2, 4)], {"item": [], "title": []}
    for item in models[0].item_ids_:
        titles["item"].append(item)
        titles["title"].append(f"The {item}")
    mpirank.report(models, tmp_path / "a.html", test=test, titles=pd.DataFrame(titles))
    assert re.search("svd 1.*svd 2.*most popular.*The i", (tmp_path / "a.html").read_text(), re.DOTALL)
    row = models[0].similar_items("i1", k=1, titles=pd.DataFrame(titles)).to_pylist()[0]
    assert (row["title"], row["neighbor_title"]) == ("The i1", f"The {row['neighbor']}")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: mpirank.prepare(frame.set_axis(list("ab"), axis=1)), "name them with user= and item="),
        (lambda frame: mpirank.prepare(frame.assign(rating="good")), "or pass value='none'"),
        (lambda frame: mpirank.prepare(frame, min_value=-1), "^min_value must be"),
        (lambda frame: mpirank.split(mpirank.prepare(frame), by="time"), "name one with time="),
        (lambda frame: mpirank.tune(mpirank.SVD(), frame, valid=frame, by="last"), "valid= takes the place"),
        (lambda frame: mpirank.tune(mpirank.Popular(), frame), "no setting to tune"),
        (lambda frame: mpirank.SVD().fit(frame, valid=frame), "valid= and init= do not apply"),
        (lambda frame: mpirank.SVD().fit(mpirank.prepare(frame), min_value=4), "already prepared"),
        (lambda frame: mpirank.SVD().fit(frame).similar_items(user="who"), "none is given"),
    ],
)
def test_errors_name_keywords(call, message):
    with pytest.raises(mpirank.InputError, match=message) as refusal:
        call(pd.DataFrame({"user": list("aab"), "item": list("xyx")}))
    assert "--" not in str(refusal.value)


def test_a_user_s_own_text_is_not_taken_for_a_flag():
    message = "a--b.csv: the log's id 'x --user' is odd; pass --no-header, or `--delimiter ','`"
    assert (
        as_keywords(message)
        == "a--b.csv: the log's id 'x --user' is odd; pass header=False, or delimiter=','"
    )


def test_one_of_a_thing_is_singular(tmp_path):
    (tmp_path / "log.csv").write_text("user,item\na,x\n")
    told = run_mpirank("train", "popular", "log.csv", "-o", "model.h5", cwd=tmp_path).stderr
    assert "read 1 row\n1 user, 1 item, 1 pair\n" in told
    assert not re.search(r"\b1 [a-z]+s\b|\(s\)", told)


def public_callables():
    yield from (getattr(mpirank, name) for name in mpirank.__all__ if name.islower())
    for kind in (mpirank.Data, *(getattr(mpirank, method.estimator) for method in METHODS.values())):
        yield from [kind] * (kind is not mpirank.Data)
        yield from (member for name, member in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_")


def test_help_describes_every_parameter():
    for one in public_callables():
        for name in inspect.signature(one).parameters.keys() - {"self", "values"}:
            assert re.search(rf"\b{name}: |`{name}`", one.__doc__.replace("min_value:", "reading:")), (
                one,
                name,
            )
