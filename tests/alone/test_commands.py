"""The commands as a user runs them. What they compute is tested in tests/ranks."""

import csv
import io
import json
import subprocess
import sys

import pytest

import mpirank
from tests.support import run_mpirank


@pytest.fixture(scope="module")
def work(generated_log, tmp_path_factory):
    """A folder with a split, and a model trained on 3 ranks from a file of settings."""
    folder = tmp_path_factory.mktemp("work")
    (folder / "best.toml").write_text(
        '\ufeffmethod = "bpr"\r\nfactors = 12\r\nepochs = 9\r\nuser-regularization = 0.5\r\n'
    )
    run_mpirank("prepare", generated_log, "-o", "data.h5", cwd=folder)
    run_mpirank("split", "data.h5", "--train", "train.h5", "--test", "test.csv", "--by", "time", cwd=folder)
    flags = ["--config", "best.toml", "--epochs", 24, "--regularization", 0.03]
    run_mpirank("train", "bpr", "train.h5", "-o", "model.h5", *flags, "-n", 3, cwd=folder)
    return folder


def rows_of(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_info_shows_that_flags_override_the_file(work):
    facts = json.loads(run_mpirank("info", "model.h5", "--json", cwd=work).stdout)
    assert (facts["interactions"], facts["ranks"], facts["triplets"]) == (9600, 3, 24 * 9600)
    assert [facts["settings"][name] for name in ("factors", "epochs", "user_regularization")] == [
        12,
        24,
        0.03,
    ]
    assert (
        min(
            facts["train_seconds"],
            facts["bytes_sent"],
            facts["peak_memory_bytes"],
            *facts["phase_seconds"].values(),
        )
        >= 0
    )
    assert "interactions: 12,000" in run_mpirank("info", "data.h5", cwd=work).stdout


def test_a_model_and_its_file_of_lists_score_alike(work):
    of_model = json.loads(
        run_mpirank("evaluate", "model.h5", "test.csv", "--json", "-k", 5, "-n", 2, cwd=work).stdout
    )
    assert of_model == pytest.approx(mpirank.load(work / "model.h5").evaluate(work / "test.csv", k=5))
    run_mpirank("recommend", "model.h5", "-o", "lists.tsv", "-n", 2, cwd=work)
    done = run_mpirank("evaluate", "lists.tsv", "test.csv", "--history", "train.h5", "-k", 5, cwd=work)
    assert done.stdout.splitlines()[1].split()[4] == f"{of_model['ndcg@5']:.4f}"


def test_lists_follow_the_file_of_users_with_filters_and_titles(work):
    (work / "users.txt").write_text("u9\nstranger\nu1\n")
    (work / "only.txt").write_text("i1\ni2\ni3\n")
    (work / "more.txt").write_text("i4\n")
    (work / "exclude.txt").write_text("i2\n")
    (work / "titles.csv").write_text('item,title\ni1,"=1, or so"\n')
    files = [
        "--only",
        "only.txt",
        "--only",
        "more.txt",
        "--exclude",
        "exclude.txt",
        "--exclude",
        "more.txt",
        "--titles",
        "titles.csv",
        "-n",
        2,
    ]
    done = run_mpirank("recommend", "model.h5", "--users", "users.txt", "--keep-seen", *files, cwd=work)
    rows = rows_of(done)
    assert [(row["user"], row["source"]) for row in rows[::2]] == [
        ("u9", "model"),
        ("stranger", "popular"),
        ("u1", "model"),
    ]
    assert {(row["item"], row["title"]) for row in rows} == {("i1", "'=1, or so"), ("i3", "")}
    assert done.stderr.count("'stranger'") == 1
    rows = rows_of(run_mpirank("similar", "items", "model.h5", "--ids", "only.txt", *files, cwd=work))
    assert sorted(row["id"] + row["neighbor"] for row in rows) == ["i1i3", "i2i1", "i2i3", "i3i1"]


def test_a_test_log_is_read_by_the_model_s_rules_and_other_rules_are_pointed_out(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,rating\na,x,5\nb,y,5\nb,z,1\n")
    (tmp_path / "b.csv").write_text("user,item,rating\na,y,1\n")
    mpirank.Popular().fit(tmp_path / "a.csv", min_value=4).save(tmp_path / "model.h5")
    assert "no pair is left" in run_mpirank("evaluate", "model.h5", "b.csv", cwd=tmp_path, status=2).stderr
    mpirank.prepare(tmp_path / "b.csv", tmp_path / "b.h5")
    assert "min_value is None, and was 4" in run_mpirank("evaluate", "model.h5", "b.h5", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train svd model.h5 -o new.h5", 2, "is a model, but a data set belongs here"),
        ("train bpr train.h5 -o train.h5", 2, "also an input"),
        ("train bpr train.h5 -o new.h5 --factors 100000", 2, "from 1 to 2048"),
        ("train bpr train.h5 -o new.h5 --min-value 4", 2, "already prepared"),
        ("train svd train.h5 -o new.h5 --config best.toml", 2, "settings for bpr"),
        (
            "train bpr train.h5 -o new.h5 --factors 8 --learning-rate 20 --regularization 0",
            1,
            "lower the learning rate",
        ),
        ("train popular train.h5 -o new.csv", 2, "end its name in .h5"),
        ("train popular train.h5 -o data.h5", 2, "which is a data set, by a model"),
        ("prepare test.csv -o model.h5", 2, "which is a model, by a data set"),
        ("report model.h5 -o data.h5", 2, "end its name in .html"),
        ("recommend model.h5 -o new.xlsx", 2, ".csv, .tsv or .parquet"),
        ("split data.h5 --train new.h5 --test new.csv --by users", 2, "go together"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(work, command, status, message):
    done = run_mpirank(*command.split(), "-n", 1, status=status, cwd=work)
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not done.stdout
    assert not list(work.glob("*new*"))


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mpirank", "--help"],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "recommend" in done.stdout
    assert not {"numpy", "pyarrow", "mpi4py", "rich"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }
