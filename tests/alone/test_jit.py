"""The kernel cache, and the private parts of numba and llvmlite that mpirank/jit relies on.

Check these before raising their bounds.
"""

import re
import subprocess
import sys
import types
from pathlib import Path

import numba
import numpy as np
import pytest

from mpirank.jit import cache, compiling
from mpirank.jit.cpu import target
from mpirank.jit.fingerprints import fingerprint
from mpirank.jit.vectors import choose

HELPERS = """
import typing, numpy
from mpirank.jit.compiling import inlined

SCALE, SHIFT, UNUSED = 2, 10, 0
TABLE = numpy.arange(2000)

class Span(typing.NamedTuple):
    first: int
    last: int

@inlined
def inner(number, step=1):
    return number * SCALE + step + TABLE[1000]

@inlined
def outer(number):
    return inner(number) - 3
"""
KERNELS = """
from mpirank.jit.compiling import kernel
import helpers
from helpers import outer

@kernel
def work(span):
    return outer(span.first) + helpers.SHIFT
"""
NOTING_SOURCES = """
import sys
sys.addaudithook(lambda event, about: event == "open" and str(about[0]).endswith(".py") and print(about[0]))
from mpirank.jit import draws
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the kernel and its argument as a new process would have them, after an edit to the helpers."""
    monkeypatch.setattr(compiling, "CACHE_FOLDER", tmp_path)

    def started(old="", new=""):
        assert old in HELPERS
        for name, source in ("helpers", HELPERS.replace(old, new)), ("kernels", KERNELS):
            monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
            exec(source, vars(module))
        return module.work, module.helpers.Span(first=5, last=7)

    return started


def name_of(work, span):
    return fingerprint(work, (numba.typeof(span),))


def test_a_kernel_is_found_again_until_a_helper_in_another_file_changes(start):
    for edit, result, found in ((), 1018, False), ((), 1018, True), (("- 3", "- 4"), 1017, False):
        work, span = start(*edit)
        assert work(span) == result
        assert bool(work._cache_hits) == found, "a dispatcher no longer reads through its _cache"


@pytest.mark.parametrize(
    "edit",
    [
        ("number * SCALE", "number + SCALE"),
        ("= 2, 10", "= 2.0, 10"),
        ("2, 10", "2, 11"),
        ("step=1", "step=2"),
        ("arange(2000)", "arange(2000); TABLE[1000] = 0"),
        ("first: int\n    last: int", "last: int\n    first: int"),
    ],
    ids=[
        "a helper's helper",
        "its constant",
        "a module's constant",
        "a default",
        "an array",
        "a tuple's fields",
    ],
)
def test_whatever_a_kernel_is_made_from_changes_its_name(start, edit):
    assert name_of(*start()) != name_of(*start(*edit))


def test_other_edits_keep_a_kernel(start):
    assert name_of(*start()) == name_of(*start("10, 0\n", "10, 1\n\n\ndef other(): pass\n"))


def test_a_damaged_file_is_a_miss_and_is_replaced(start, tmp_path):
    work, span = start()
    work(span)
    (file,), (signature,) = tmp_path.iterdir(), work.signatures
    whole, stale = file.read_bytes(), b"cno_such_module\nKernel\n."
    flipped = whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]
    for damaged in b"", whole[:-1], flipped, cache._seal(file, stale) + stale:
        file.write_bytes(damaged)
        assert work._cache.load_overload(signature, work.targetctx) is None
    again, span = start()
    assert again(span) == 1018
    assert again._cache.load_overload(signature, work.targetctx)


def test_the_folder_is_named_for_the_compiler_our_additions_and_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    folders = [cache.cache_folder()]
    assert folders[0].name.startswith(f"numba-{numba.__version__}-{target()[0]}-")
    monkeypatch.setattr(cache, "target", lambda: (target()[0], ["another feature"]))
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    folders.append(cache.cache_folder())
    (tmp_path / "vectors.py").write_text("edited")
    folders.append(cache.cache_folder())
    monkeypatch.setattr(cache, "target", target)
    assert len({*folders, cache.cache_folder()}) == 4


def test_a_start_reads_no_source_that_it_does_not_import():
    done = subprocess.run([sys.executable, "-c", NOTING_SOURCES], capture_output=True, text=True, timeout=60)
    package = Path(cache.__file__).parents[1]
    read = {Path(line) for line in done.stdout.splitlines() if Path(line).is_relative_to(package)}
    assert package / "jit/vectors.py" in read
    assert not read & {*package.glob("query/*"), *package.glob("linalg/*")}


def test_a_kernel_that_does_not_allocate_counts_no_references():
    def calls(function):
        function(np.ones(3))
        return re.findall(r"call .*@NRT_(?:in|de)cref", "".join(function.inspect_llvm().values()))

    def tail(numbers):
        return numbers[1:][0]

    assert calls(numba.njit(tail))
    assert not calls(numba.njit(_nrt=False)(tail)), "the option _nrt has changed"


def test_a_choice_is_marked_as_unpredictable():
    larger = numba.njit(lambda one, other: choose(one * one > other, one, other))
    assert (larger(3, 5), larger(2, 5)) == (3, 5)
    assert "!unpredictable" in "".join(larger.inspect_llvm().values()), "llvmlite prints metadata another way"


def test_numba_tells_which_cpu_it_compiles_for():
    name, features = target()
    assert name, "the code generator's magic_tuple has changed"
    assert name == "generic" or {"sse2", "neon"} & set(features)
