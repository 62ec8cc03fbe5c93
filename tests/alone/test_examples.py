"""The examples in run/examples, and those in the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import mpirank
from mpirank.comm.launcher import mpiexec, rank_environment
from tests.support import PROGRAM

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "run" / "examples"


def output_of(*command, **options):
    environment = rank_environment(3) | {"PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=110, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_nightly_job_and_faiss_on_what_it_exports(generated_log, tmp_path):
    (today := tmp_path / "today.csv").write_text(
        "user,item,time\nnew,i1,1735689600\nnew,novelty,1735689601\n"
    )
    mpirank.BPR().fit(generated_log).save(tmp_path / "model.h5")
    yesterday = mpirank.load(tmp_path / "model.h5")
    mpirank.prepare(generated_log, tmp_path / "data.h5")
    output_of(EXAMPLES / "nightly.sh", tmp_path, today)

    model = mpirank.load(tmp_path / "model.h5")
    assert model.info()["interactions"] == yesterday.info()["interactions"] + 2
    assert type(model) is mpirank.Blend
    assert pq.read_table(tmp_path / "lists.parquet").equals(model.recommend())
    assert "novelty" in pq.read_table(tmp_path / "neighbours.parquet")["id"].to_pylist()
    assert (tmp_path / "vectors" / "items.parquet").exists()
    yesterday.export(tmp_path / "vectors")
    found = [
        line.split()
        for line in output_of(sys.executable, EXAMPLES / "faiss_search.py", tmp_path / "vectors").splitlines()
    ]
    ours = yesterday.recommend(yesterday.user_ids_[0], k=5, keep_seen=True).to_pydict()
    assert [item for _, item, _ in found] == ours["item"]
    assert [float(score) for *_, score in found] == pytest.approx(ours["score"], abs=1e-5)


def test_the_python_api_example(generated_log):
    printed = output_of(sys.executable, EXAMPLES / "python_api.py", generated_log)
    ndcg = {name: float(figure) for name, figure in re.findall(r"(\w+) +ndcg@10 (\S+)", printed)}
    assert min(ndcg["Blend"], ndcg["BPR"], ndcg["SVD"]) > 1.5 * ndcg["Popular"]
    assert len(re.findall("a newcomer .* history", printed)) == 3


def test_a_user_s_own_mpi_program(generated_log, tmp_path):
    program = EXAMPLES / "own_mpi_program.py"
    printed = output_of(mpiexec(), "-n", "2", sys.executable, program, generated_log, tmp_path / "model.h5")
    assert printed == "2 ranks made 3000 recommendations\n"
    on_threads = mpirank.BPR().fit(generated_log, ranks=2)
    assert (mpirank.load(tmp_path / "model.h5").item_factors_ == on_threads.item_factors_).all()


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/walkthrough.md",
        "docs/commands.md",
        "docs/python.md",
        "docs/neighbors.md",
        "docs/ease.md",
        "docs/blend.md",
        "docs/serving.md",
    ],
)
def test_the_manual_s_examples(page, generated_log, tmp_path):
    """Blocks marked `bash` or `python` run in order, beside a log.csv. Those marked `sh` install things."""
    (tmp_path / "log.csv").write_bytes(generated_log.read_bytes())
    text = (ROOT / page).read_text()
    scripts = {
        kind: "".join(re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL)) for kind in ("bash", "python")
    }
    assert any(scripts.values())
    output_of("bash", "-euo", "pipefail", "-c", scripts["bash"], cwd=tmp_path)
    output_of(sys.executable, "-c", scripts["python"], cwd=tmp_path)


def test_the_manual_s_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
