"""Logs whose ids outgrow the memory limit."""

import resource
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from mpirank.comm.threads import alone
from mpirank.errors import MpirankError
from mpirank.ingest.assemble.logs import read_log, write_log
from mpirank.ingest.assemble.met_ids import MetIds
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells.vocabulary import Vocabulary
from mpirank.ingest.formats import text_files
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.purpose import Purpose
from mpirank.memory.budget import within_memory
from mpirank.storage.datasets import DatasetStream
from tests.alone.ingest.reading import by_pair, contents, read

ROWS = np.random.default_rng(0).integers(1, [700, 90, 6], (1500, 3)).tolist()


def log_of(rows, user="u{}"):
    return "user,item,rating\n" + "".join(f"{user.format(u)},i{i},{rating}\n" for u, i, rating in rows)


@pytest.fixture
def volumes(monkeypatch):
    """Small batches, and an entry for each volume of ids that is closed."""
    closed, close = [], MetIds.close_volume
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(MetIds, "close_volume", lambda met: closed.append(met) or close(met))
    return closed


@pytest.mark.parametrize(("ranks", "user", "order"), [(1, "{}", int), (3, "u{}", str)])
def test_ids_in_many_volumes_are_numbered_once(write, volumes, ranks, user, order):
    found = read(write(log_of(ROWS, user) + " ,i1,5\n"), ranks, memory_limit="64KB")
    likes, dislikes = Counter(), Counter()
    for u, i, rating in ROWS:
        (likes if rating > 2 else dislikes)[user.format(u), f"i{i}"] += rating
    assert len(volumes) > 2 * (ranks + 1)
    for part, expected in (found, likes), (found.aside["dislikes"], dislikes):
        assert part.users.local.to_pylist() == sorted({u for u, _ in expected}, key=order)
        assert part.items.local.to_pylist() == sorted({i for _, i in expected})
    assert by_pair(found) == likes
    assert by_pair(found.aside["dislikes"]).keys() == dislikes.keys()


def test_added_ids_take_the_earlier_spelling_in_any_volume(write, tmp_path, volumes):
    earlier = [[u, i, 5] for u, i, _ in ROWS]
    write_log(alone(), write(log_of(earlier, "{}")), ReadOptions(), data := tmp_path / "data.h5")
    added = read([data, write(log_of(earlier, "{}.0"), "new.csv")], 2, memory_limit="64KB")
    assert by_pair(added) == {pair: 2 * value for pair, value in by_pair(read(tmp_path / "log.csv")).items()}


def test_small_integers_keep_their_codes_when_other_ids_follow():
    vocabulary = Vocabulary("user", missing_id="2")
    batches = [[3, 2, 3], [1, 3, 9], [10**12, 9], [4, 1], ["4", "x"], [10**12, 4]]
    codes = np.concatenate([vocabulary.codes(pa.array(batch)) for batch in batches])
    assert np.flatnonzero(vocabulary.blank(codes)).tolist() == [1]
    texts = vocabulary.start_afresh().to_pylist()
    assert [texts[code] for code in codes] == [str(one) for batch in batches for one in batch]
    assert len(texts) == len(set(texts))


def test_runs_are_joined_whatever_their_lengths(write):
    whole = read_log(alone(), write(log_of(2 * ROWS[:50] + ROWS)), ReadOptions(), Purpose("if any"))
    cuts = [0, 0, 1, 200, 200, len(whole.users), len(whole.users)]
    stream = replace(DatasetStream.of(whole), runs=lambda: map(whole.pairs.rows, cuts, cuts[1:]))
    assert len(whole.pairs.repeats)
    assert contents(stream.in_memory()) == contents(whole)


def test_only_a_log_over_its_limit_needs_the_scratch_folder(write, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    path = write(log_of(ROWS))
    with pytest.raises(MpirankError, match=r"cannot spill to .*absent: No such file .* --scratch"):
        read(path, 2, memory_limit="64KB")
    expected = contents(read(path))
    with within_memory(alone(), scratch=str(tmp_path)):
        assert contents(read(path, memory_limit="64KB")) == expected


def test_a_full_scratch_disk_is_an_error_that_names_it(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    message = f"cannot spill to {tmp_path}: File too large; .* --scratch"
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with (
            within_memory(alone(), output=tmp_path / "data.h5"),
            closing(SpillStore(0)) as store,
            pytest.raises(MpirankError, match=message),
        ):
            store.put("pile", {"rows": np.zeros(200)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
