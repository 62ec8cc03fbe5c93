"""A method needs only its folder and the registry, and nothing else names one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mpirank
from mpirank.methods import METHODS
from tests.support import run_mpirank

PACKAGE = Path(mpirank.__file__).parent
IN_PYTHON = """
import pickle, mpirank
model = mpirank.load("model.h5")
assert type(model) is mpirank.Sketch and "factors: Length of the vectors." in mpirank.Sketch.__doc__
assert pickle.loads(pickle.dumps(model)).recommend().equals(model.recommend())
train, test, history = mpirank.split("log.csv", by="users")
models = [kind().fit(train, ranks=2) for kind in (mpirank.Sketch, mpirank.Popular)]
ours, popular = (model.evaluate(test, history=history)["ndcg@10"] for model in models)
assert ours > 1.2 * popular, (ours, popular)
mpirank.report(models, "report.html", test=test, history=history)
"""


def test_the_manual_s_method_works_with_only_the_registry_edited(generated_log, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "mpirank", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(generated_log, tmp_path / "log.csv")
    manual = (PACKAGE.parent / "docs" / "development.md").read_text()
    for name, code in re.findall(r"```py\n# (mpirank/methods/sketch/\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    with (tmp_path / "mpirank" / "methods" / "__init__.py").open("a") as registry:
        registry.write("from mpirank.methods import sketch\nMETHODS['sketch'] = sketch.METHOD\n")

    place = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)},
    }
    run_mpirank("tune", "sketch", "log.csv", "-o", "best.toml", "--trials", 2, **place)
    run_mpirank("train", "sketch", "log.csv", "-o", "model.h5", "-n", 2, **place)
    subprocess.run([sys.executable, "-c", IN_PYTHON], check=True, timeout=100, **place)
    assert "<dd>sketch</dd>" in (tmp_path / "report.html").read_text()
    with pytest.raises(mpirank.InputError, match="'sketch', which needs a newer mpirank"):
        mpirank.load(tmp_path / "model.h5")


@pytest.mark.parametrize(
    "package", ["training", "query", "evaluation", "tuning", "reporting", "operations", "cli"]
)
def test_no_other_package_names_a_method(package):
    # "popular" is also the `source` of an unknown user's list, whatever the method.
    names = "|".join(name for name in METHODS if name != "popular")
    files = [*(PACKAGE / package).glob("*.py"), *(PACKAGE / package).glob("*.html")]
    assert files
    for path in files:
        assert not re.search(rf"""["'.]({names})["'.]|method == ["']""", path.read_text()), path
