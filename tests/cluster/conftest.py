"""Tests with real parts. They need root, and what .ci/cluster installs; a missing part is a failure."""

import os
from pathlib import Path

import pytest

from tests.cluster.sandbox import Sandbox
from tests.jobs import small_dataset


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return small_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture
def sandbox():
    with Sandbox() as box:
        yield box


@pytest.fixture(scope="session")
def site():
    """The variables of a user who has loaded a site's Open MPI and parallel h5py, and installed on top."""
    assert "MPIRANK_TEST_SITE" in os.environ, "run these tests by .ci/cluster"
    folder = Path(os.environ["MPIRANK_TEST_SITE"])
    return {"PATH": f"{folder}/venv/bin:{folder}/modules/bin:/usr/sbin:/usr/bin:/bin"}
