import pytest

from tests.support import run_mpirank


@pytest.fixture(scope="session")
def generated_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    run_mpirank("generate", "-o", path, "--users", 600, "--items", 400, "--interactions", 12_000)
    return path
