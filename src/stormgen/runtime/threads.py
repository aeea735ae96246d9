"""Run calls that release the GIL, such as decompression, on all cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

MAX_THREADS = 8  # Each thread may hold a whole decoded field, which is 100 MB for MRMS.
LIBRARY_LOCK = threading.RLock()
"""Held during every call to NetCDF, HDF5 or HEC-DSS that may run on a worker thread. None is thread-safe."""

_thread_state = threading.local()


def get_thread_count() -> int:
    """Return the number of usable cores, limited by OMP_NUM_THREADS. On a worker thread it is one."""
    if getattr(_thread_state, "is_worker", False):
        return 1
    limit_text = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(limit_text) if limit_text.isdecimal() else 0
    return min(os.process_cpu_count() or 1, limit or MAX_THREADS, MAX_THREADS)


@contextmanager
def map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], *, is_parallel: bool = True
) -> Iterator[Iterator[Result]]:
    """Yield an iterator of `function(item)` in order, which computes only a few results ahead.

    No call is still running when the block ends, even after an exception.
    """
    thread_count = min(get_thread_count(), len(items)) if is_parallel else 1
    if thread_count <= 1:
        yield map(function, items)
        return
    with ThreadPoolExecutor(thread_count, initializer=_mark_as_worker) as executor:
        yield executor.map(function, items, buffersize=2 * thread_count)


def _mark_as_worker() -> None:
    _thread_state.is_worker = True
