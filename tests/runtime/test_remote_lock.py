"""An output that is named by a URL is written by one run at a time."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import make_grid, make_rain

import stormgen
from stormgen.errors import StormGenError
from stormgen.rainfall import RainWriter
from stormgen.runtime import remote_lock

fsspec = pytest.importorskip("fsspec")
RAIN = make_rain(np.full((2, 3, 4), 7))


@pytest.fixture
def memory_url(monkeypatch):
    monkeypatch.setattr(remote_lock, "RENEWAL_INTERVAL_S", 0.02)
    return f"memory://{uuid.uuid4().hex}/rain.zarr"


def create_writer(url):
    return RainWriter(url, make_grid((3, 4)), pd.date_range("2020-06-01", periods=2, freq="h"))


def list_lock_paths(url):
    return fsspec.filesystem("memory").glob(url.replace("rain.zarr", ".partial-*"))


@pytest.mark.parametrize("scheme", ["memory", "file"])
def test_second_run_is_refused_and_changes_nothing(memory_url, tmp_path, scheme):
    url = memory_url if scheme == "memory" else (tmp_path / "rain.zarr").as_uri()
    with create_writer(url) as writer, ThreadPoolExecutor() as executor:
        writer.write(0, np.ones((2, 3, 4)))
        with pytest.raises(StormGenError, match="is being written by another run"):
            executor.submit(stormgen.write_rain, RAIN, url).result()
    np.testing.assert_array_equal(stormgen.open_rain(url), 1)
    assert list_lock_paths(memory_url) == list(tmp_path.glob(".partial-*")) == []


def test_expired_lock_is_taken_over_and_its_holder_stops(memory_url, monkeypatch):
    monkeypatch.setattr(remote_lock, "EXPIRY_S", 0.05)
    monkeypatch.setattr(remote_lock._Lease, "renew_until", lambda *_: None)  # A suspended process.
    with pytest.raises(StormGenError, match="taken over by another run"), create_writer(memory_url):
        stormgen.write_rain(RAIN, memory_url)
    np.testing.assert_array_equal(stormgen.open_rain(memory_url), RAIN)
    assert list_lock_paths(memory_url) == []
