"""Cache keys are equal for equal inputs and differ otherwise."""

import os
import shutil
import time

import numpy as np
import pandas as pd
import pytest
import shapely
import zarr
from helpers import make_grid, make_rain

from stormgen import open_rain, write_rain
from stormgen.rainfall.fingerprint import compute_rain_fingerprint
from stormgen.runtime.cache_key import compute_cache_key, compute_source_fingerprint


def test_different_values_have_different_keys():
    long_array = np.zeros(5000)
    edited_array = long_array.copy()
    edited_array[2500] = 1  # Its repr omits this element.
    values = [
        *(None, "None", 1, "1", b"1", True, 1.5),
        *(["ab", "c"], ["a", "bc"], [["ab"], "c"], {"ab": "c"}, {"ab", "c"}),
        *(long_array, edited_array, long_array.reshape(50, 100), long_array.astype(np.int64)),
        *(pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})),
        *(make_grid((2, 3)), make_grid((3, 2)), shapely.box(0, 0, 1, 1), shapely.box(0, 0, 1, 2)),
    ]
    assert len(set(map(compute_cache_key, values))) == len(values)


def test_key_ignores_mapping_order_and_container_type():
    expected_key = compute_cache_key({"a": [1, 2.5], "b": "text"})
    assert (
        compute_cache_key({"b": np.str_("text"), "a": iter((np.int32(1), np.float64(2.5)))}) == expected_key
    )


def test_value_without_a_stable_encoding_is_refused():
    with pytest.raises(TypeError, match="type object"):
        compute_cache_key([object()])


def test_fingerprint_of_a_loaded_record_detects_an_edit_in_any_step():
    rain = make_rain(np.ones((30, 2, 3)))
    fingerprints = {compute_rain_fingerprint(rain)}
    for step_index in range(30):
        rain.values[step_index, 1, 1] = 2
        fingerprints.add(compute_rain_fingerprint(rain))
    assert len(fingerprints) == 31


def test_fingerprint_of_a_lazy_record_reads_only_a_few_steps(tmp_path, monkeypatch):
    write_rain(make_rain(np.ones((200, 2, 3))), tmp_path / "rain.nc")
    rain = open_rain(tmp_path / "rain.nc")
    read_steps = []

    def read_depths(_segment, _step, steps, rows, columns):
        read_steps.extend(steps)
        return np.ones((len(steps), 2, 3), np.float32)[:, rows, columns]

    monkeypatch.setattr("stormgen.rainfall.decoding.file_segment.FileSegment.read_depths", read_depths)
    compute_rain_fingerprint(rain)
    assert 0 < len(read_steps) <= 5


def rewrite_preserving_times(path):
    status = path.stat()
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "edit_chunk",
    [
        lambda path: path.write_bytes(b"RAIN"),
        rewrite_preserving_times,
        lambda path: path.rename(path.with_name("1")),
        lambda path: path.unlink(),
        lambda path: shutil.copy(path, path.with_name("1")),
    ],
)
def test_source_fingerprint_detects_any_edit_below_a_directory(tmp_path, edit_chunk):
    chunk_path = tmp_path / "store/rain/c/0/0"
    chunk_path.parent.mkdir(parents=True)
    chunk_path.write_bytes(b"rain")
    fingerprint = compute_source_fingerprint(tmp_path / "store")
    time.sleep(0.02)  # File times advance in ticks of several milliseconds.
    assert chunk_path.read_bytes() == b"rain"
    assert compute_source_fingerprint(tmp_path / "store") == fingerprint
    edit_chunk(chunk_path)
    assert compute_source_fingerprint(tmp_path / "store") != fingerprint


@pytest.mark.parametrize("location_kind", ["path", "url", "link"])
def test_rain_fingerprint_detects_an_edit_in_an_unsampled_chunk_of_a_nested_store(tmp_path, location_kind):
    store_path = tmp_path / "rain.zarr"
    dataset = make_rain(np.ones((200, 2, 3))).to_dataset()
    dataset.to_zarr(
        store_path, zarr_format=3, consolidated=False, encoding={"precipitation": {"chunks": (100, 2, 3)}}
    )
    if location_kind == "link":
        (store_path / "precipitation/c").rename(tmp_path / "chunks")
        (store_path / "precipitation/c").symlink_to(tmp_path / "chunks")
    location = store_path.as_uri() if location_kind == "url" else store_path
    fingerprint = compute_rain_fingerprint(open_rain(location))
    time.sleep(0.02)
    assert compute_rain_fingerprint(open_rain(location)) == fingerprint
    zarr.open(store_path)["precipitation"][7, 1, 1] = 90
    assert compute_rain_fingerprint(open_rain(location)) != fingerprint
