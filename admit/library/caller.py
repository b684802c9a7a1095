"""Who asks for a lease, or holds one, so that nobody is left to wait for a lease of their own.

That is not simply a thread. A pool's thread hands what it has acquired to whoever submitted the
work, and goes on to other work. An event loop's thread runs many tasks.
"""

import sys
import threading
import traceback
from types import FrameType
from typing import NamedTuple

_THREAD_POOLS = ("concurrent", "multiprocessing", "anyio", "trio", "twisted", "distributed", "dask")
_BETWEEN_POOL_AND_WORK = ("threading", "asyncio", "joblib", *_THREAD_POOLS)


class Caller(NamedTuple):
    work: threading.Thread | FrameType
    """The thread or, in a pool, the call that the thread is running."""
    task: object
    """The asyncio task, or None."""

    def holds_up(self, holder: "Caller", blocks_its_thread: bool) -> bool:
        """Whether `holder` can't go on to release its lease for as long as this caller waits."""
        same_task = holder.task is None or holder.task is self.task
        return holder.work is self.work and (blocks_its_thread or same_task)


def present_caller() -> Caller:
    return Caller(_call_in_a_pool() or threading.current_thread(), _present_task())


def _call_in_a_pool() -> FrameType | None:
    """The outermost frame of the work that a thread pool has given to this thread, if one has."""
    if threading.current_thread() is threading.main_thread():
        return None
    is_pooled = False
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if is_pooled and package not in _BETWEEN_POOL_AND_WORK:
            return frame
        is_pooled |= package in _THREAD_POOLS
    return None


def _present_task() -> object:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):  # it is not loaded, or no loop runs here
        return None
