"""Overlap the stages of a pipeline, by advancing an iterator on another thread."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

from stormgen.runtime.threads import get_thread_count


def prefetch_items[Item](items: Iterable[Item], buffer_size: int) -> Iterator[Item]:
    """Yield `items` in order, while a thread computes up to `buffer_size` of the following ones.

    An exception is raised at the position of its item. With one usable core there is no thread.
    """
    iterator = iter(items)
    if get_thread_count() == 1:
        yield from iterator
        return
    with ThreadPoolExecutor(1) as executor:
        # Each result is a list of one item, or an empty list at the end.
        for result in executor.map(lambda _: list(islice(iterator, 1)), repeat(None), buffersize=buffer_size):
            if not result:
                return
            yield result.pop()
