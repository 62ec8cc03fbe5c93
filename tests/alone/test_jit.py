"""The private parts of numba and llvmlite that mpirank/jit relies on. Check these before raising their bounds."""

import inspect
import re

import numba
import numpy as np
from numba.core.caching import FunctionCache

from mpirank.jit import compiling
from mpirank.jit.cpu import target
from mpirank.jit.vectors import choose


def first_row(matrix):
    return matrix[0].sum()


def test_numba_s_cache_has_the_methods_that_ours_overrides():
    for name in ("save_overload", "load_overload", "_load_overload"):
        assert len(inspect.signature(getattr(FunctionCache, name)).parameters) == 3, f"{name} has changed"


def test_a_kernel_is_kept_in_our_folder_and_found_again(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "CACHE_FOLDER", tmp_path)
    first, second = (compiling.allocating_kernel(first_row) for _ in range(2))
    assert first(np.ones((2, 3))) == second(np.ones((2, 3))) == 3
    assert list(tmp_path.rglob("*.nbc")), "a dispatcher's _cache or numba.config.CACHE_DIR has changed"
    assert second.stats.cache_hits, "a dispatcher no longer reads through its _cache"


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
