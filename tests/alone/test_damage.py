"""A damaged file is refused, or gives just what the whole one gives. It never crashes or hangs a command."""

import json
import random
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import mpirank
from mpirank.comm.threads import on_threads
from mpirank.storage.datasets import load_dataset
from mpirank.storage.models import describe_file
from tests.alone.ingest.reading import contents, joined_shares
from tests.jobs import contents as arrays_of
from tests.support import run_mpirank

SAMPLES = Path(__file__).parents[1] / "formats"


def of_data(path, ranks):
    dataset = joined_shares(on_threads(ranks, lambda comm: load_dataset(comm, path)))
    return contents(dataset), dataset.origin


def of_model(path, _):
    model = mpirank.load(path)
    return model.recommend().to_pydict(), model.user_factors_.tolist(), model.info()


def of_checkpoint(path, _):
    return (
        mpirank.BPR(factors=3, epochs=4)
        .fit(SAMPLES / "2" / "data.h5", checkpoint=path, resume=True)
        .item_factors_.tolist()
    )


def damage(whole, draw):
    """A flipped bit, two of them, a run of zeros or of noise, or a lost end."""
    changed, kind, at = bytearray(whole), draw.randrange(8), draw.randrange(len(whole))
    if kind < 5:
        for place in (at, draw.randrange(len(whole)))[: 1 + (kind == 0)]:
            changed[place] ^= 1 << draw.randrange(8)
    elif kind < 7:
        size = len(whole[at : at + draw.randint(1, 64)])
        changed[at : at + size] = draw.randbytes(size) if kind == 5 else bytes(size)
    return changed if kind < 7 else changed[:at]


@pytest.mark.parametrize(
    ("name", "use"), [("data.h5", of_data), ("bpr.h5", of_model), ("bpr.checkpoint", of_checkpoint)]
)
def test_files_damaged_at_random(tmp_path, name, use):
    whole, draw, refused = (SAMPLES / "2" / name).read_bytes(), random.Random(name), 0
    (path := tmp_path / name).write_bytes(whole)
    expected = use(path, 1)
    for trial in range(200):
        path.write_bytes(damage(whole, draw))
        try:
            found = use(path, 1 + trial % 3)
        except mpirank.InputError:
            refused += 1
        else:
            assert found == expected, trial
    assert refused > 50


@pytest.mark.parametrize("name", ["data.h5", "bpr.h5", "bpr.checkpoint"])
def test_a_flipped_bit_in_any_array_or_in_the_metadata_is_found(tmp_path, name):
    whole = (SAMPLES / "2" / name).read_bytes()
    with h5py.File(SAMPLES / "2" / name) as file:
        places = [
            file[array].id.get_offset() + file[array].nbytes - 1 for array in arrays_of(SAMPLES / "2" / name)
        ]
    for place in [*places, whole.index(b'"kind"')]:
        (path := tmp_path / name).write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(mpirank.InputError, match="is damaged"):
            on_threads(2, lambda comm: describe_file(comm, path))


def test_the_checksums_are_those_of_zlib_on_any_number_of_ranks(generated_log, tmp_path):
    run_mpirank(
        "prepare", generated_log, "-o", path := tmp_path / "data.h5", "-n", 3, "--memory-limit", "64KB"
    )
    with h5py.File(path) as file:
        stored = json.loads(file.attrs["checksums"])
        assert stored.pop("metadata") == zlib.crc32(file.attrs["metadata"])
    assert stored == {name: zlib.crc32(array[2]) for name, array in arrays_of(path).items()}


def test_a_command_refuses_a_damaged_model_on_several_ranks(tmp_path):
    shutil.copy(SAMPLES / "2" / "bpr.h5", path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file["items/factors"][-1, 0] *= -1
    done = run_mpirank("recommend", path, "-n", 2, status=2)
    assert (done.stdout, done.stderr) == (
        "",
        f"error: {path} is damaged (items/factors does not match its checksum); copy or make it again\n",
    )


@pytest.mark.parametrize(("name", "use"), [("data.h5", of_data), ("bpr.h5", of_model)])
def test_damage_to_format_1_which_has_no_checksums_neither_crashes_nor_hangs(tmp_path, name, use):
    whole, draw, path = (SAMPLES / "1" / name).read_bytes(), random.Random(name), tmp_path / name
    heap = whole.index(b"GCOL")  # HDF5 goes round for ever on an entry of size 0 here
    path.write_bytes(whole[: heap + 16] + bytes(16) + whole[heap + 32 :])
    with pytest.raises(mpirank.InputError, match="is damaged"):
        use(path, 1)
    for _ in range(200):
        path.write_bytes(damage(whole, draw))
        with suppress(mpirank.InputError), np.errstate(all="ignore"):
            use(path, 1)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_model_that_is_open_in_h5py_loads(tmp_path, mode):
    shutil.copy(SAMPLES / "2" / "bpr.h5", path := tmp_path / "model.h5")
    with h5py.File(path, mode) as file:
        np.testing.assert_array_equal(mpirank.load(path).item_factors_, file["items/factors"])


def test_info_prints_no_control_codes(tmp_path):
    name = "who\x1b[2J\x9b"
    mpirank.prepare(pd.DataFrame({name: [1], "item": [2]}), tmp_path / "data.h5", user=name)
    printed = run_mpirank("info", tmp_path / "data.h5").stdout
    assert r"user: who\x1b[2J\x9b" in printed
    assert printed.replace("\n", "").isprintable()
