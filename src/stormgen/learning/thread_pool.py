"""Parallel inference on CPU threads, with results that do not depend on the number of cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

import torch

MAX_WORKERS = 8


@contextmanager
def use_thread_count(thread_count: int) -> Iterator[int]:
    """Set PyTorch's thread count inside the context, and yield the previous count."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield previous_count
    finally:
        torch.set_num_threads(previous_count)


def limit_to_one_thread() -> AbstractContextManager[int]:
    """Limit PyTorch to one thread inside the context, and yield its previous thread count."""
    return use_thread_count(1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int = MAX_WORKERS
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, with a bounded number of calls pending.

    Each call runs on a single thread, so floating-point sums do not depend on how work is partitioned.
    """
    # The calling thread is limited too, because iterating over `items` may use PyTorch.
    with limit_to_one_thread() as thread_count:
        worker_count = max(min(thread_count, MAX_WORKERS, max_workers), 1)
        executor = ThreadPoolExecutor(worker_count, initializer=torch.set_num_threads, initargs=(1,))
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)
