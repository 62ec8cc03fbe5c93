"""Lets a rank load its kernels from the cache, and leave any compiling to another rank."""

from collections.abc import Callable
from contextvars import ContextVar

_only_loading = ContextVar("only_loading", default=False)


class _NotCached(Exception):
    pass


def before_compiling() -> None:
    """For the cache to call when it lacks a kernel."""
    if _only_loading.get():
        raise _NotCached


def ran_from_cache(warm_up: Callable[[], object]) -> bool:
    """Run a warm-up, but break it off at the first kernel that would have to be compiled."""
    token = _only_loading.set(True)
    try:
        warm_up()
    except _NotCached:
        return False
    finally:
        _only_loading.reset(token)
    return True
