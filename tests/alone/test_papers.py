import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
USERS, ITEMS, EACH = 150, 120, 20


def run_script(name, *arguments, environment=None):
    command = [sys.executable, ROOT / "run" / "papers" / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows_of(markdown):
    header, _, *rows = [
        line.strip("| ").split(" | ") for line in markdown.splitlines() if line.startswith("|")
    ]
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.fixture(scope="module")
def ratings():
    """Each user likes items of one of four tastes, and dislikes one other."""
    random = np.random.default_rng(0)
    likes = [
        (user, 4 * item + user % 4, 5)
        for user in range(USERS)
        for item in random.permutation(ITEMS // 4)[:EACH]
    ]
    return likes + [(user, (user + 1) % 4, 2) for user in range(USERS)]


def test_dbpr_on_a_movielens_file(ratings, tmp_path):
    path = tmp_path / "ratings.dat"
    path.write_text("".join(f"{user}::{item}::{stars}::978300760\n" for user, item, stars in ratings))
    flags = ["--ranks", 2, "--epochs", 40, "--regularization", 0.01, "--repeats", 1]
    rows = rows_of(run_script("dbpr.py", path, *flags))
    assert list(rows) == ["BPR", "DBPR-2", "DSGD-2"]
    for row in rows.values():
        recall, precision = float(row["Recall@10"]), float(row["Precision@10"])
        assert recall > 0.5  # chance has 0.1
        assert float(row["F1@10"]) == pytest.approx(2 * precision * recall / (precision + recall), abs=2e-4)


def test_the_talk_on_a_netflix_prize_file(ratings, tmp_path):
    path = tmp_path / "combined_data.txt"
    with path.open("w") as file:
        for movie in range(ITEMS):
            file.write(f"{movie}:\n")
            file.writelines(f"{user},{stars},2005-09-06\n" for user, item, stars in ratings if item == movie)
    # As if the extras were not installed.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(implicit=None, torch=None)")
    without = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    printed = run_script("talk.py", path, "--seconds", 0.01, "--repeats", 1, environment=without)
    assert printed.startswith(f"{USERS} users, {ITEMS} items, {USERS * EACH:,} pairs")
    scores = {name: float(row["NDCG@100"].split()[0]) for name, row in rows_of(printed).items()}
    floor = scores.pop("Most popular")
    assert list(scores) == ["PureSVD", "PMI-SVD", "W-ALS", "BPR", "Blend"]
    assert min(scores.values()) > floor + 0.1
    assert "VAE-CF (cornac) is left out; for it, run `run/install.sh vae`." in printed


def test_the_manuals_picture_is_of_the_real_schedule():
    assert run_script("draw_strata.py") == (ROOT / "docs" / "strata.svg").read_text()
