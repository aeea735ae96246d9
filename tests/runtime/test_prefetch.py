"""Prefetching changes neither the items of an iterator nor its errors, and its memory is bounded."""

import threading

import pytest

from stormgen.runtime import prefetch


@pytest.mark.parametrize("thread_count", [1, 2])
def test_items_keep_their_order_and_an_error_its_position(monkeypatch, thread_count):
    monkeypatch.setattr(prefetch, "get_thread_count", lambda: thread_count)
    producer_threads = []

    def produce_items():
        for index in range(20):
            producer_threads.append(threading.current_thread())
            yield index
        raise ValueError("item 20")

    items = prefetch.prefetch_items(produce_items(), 2)
    for index in range(20):
        assert next(items) == index
        assert len(producer_threads) <= index + 3
    with pytest.raises(ValueError, match="item 20"):
        next(items)
    assert (threading.current_thread() in producer_threads) == (thread_count == 1)
    assert list(prefetch.prefetch_items([None, [], 0], 2)) == [None, [], 0]
