"""The shortcuts in reading, interpolating and convolving give the results of the direct methods."""

import numpy as np
import pytest
from helpers import make_rain
from numpy.lib.stride_tricks import sliding_window_view

from stormgen import open_rain
from stormgen.frequency import gaps
from stormgen.frequency.basin_convolution import KernelConvolver
from stormgen.rainfall import blocks, record
from stormgen.rainfall.gaps import interpolate_gaps


def test_convolution_of_the_wet_window_equals_direct_sums():
    rng = np.random.default_rng(0)
    shape = (37, 58)
    kernels = [rng.random(kernel_shape, np.float32) for kernel_shape in [(5, 9), (12, 1), (37, 3)]]
    convolvers = [(KernelConvolver(group, shape), group) for group in (kernels, kernels[:2], kernels[:1])]
    for _ in range(60):
        fields = np.zeros((2, *shape), np.float32)
        # Clipping puts many windows on an edge, and leaves some empty.
        rows, columns = (slice(*np.sort(rng.integers(-15, size + 15, 2)).clip(0, size)) for size in shape)
        fields[:, rows, columns] = rng.random(fields[:, rows, columns].shape)
        for convolve, group in convolvers:
            for kernel, sums in zip(group, convolve(fields), strict=True):
                expected = np.tensordot(sliding_window_view(fields, kernel.shape, (1, 2)), kernel)
                np.testing.assert_allclose(sums, expected, atol=1e-4)


@pytest.mark.parametrize("has_sea", [False, True])
def test_interpolation_in_parts_equals_that_of_the_whole_record(monkeypatch, has_sea):
    monkeypatch.setattr(gaps, "_PART_VALUE_COUNT", 1)
    monkeypatch.setattr(record, "BLOCK_VALUES", 48 * 6)
    rng = np.random.default_rng(0)
    depths_mm = rng.random((2000, 2, 3), np.float32)
    depths_mm[:, 0, 0] = np.nan if has_sea else 0
    for start_index in rng.integers(2000, size=70):
        depths_mm[start_index : start_index + rng.integers(1, 7), 1, rng.integers(3)] = np.nan
    analysis_record = gaps.AnalysisRecord(make_rain(depths_mm), np.ones(2000, bool))
    rain = gaps.InterpolatedRain(analysis_record, 0, 2000, slice(0, 2), slice(0, 3), prefetch=True)
    expected = depths_mm.copy()
    filled_counts = interpolate_gaps(expected, gaps.MAX_INTERPOLATED_HOURS)
    np.testing.assert_array_equal(np.concatenate([fields for _, fields in rain]), expected)
    assert rain.count_values(0)[0] == filled_counts.sum() > 0


@pytest.mark.parametrize("name", ["rain.nc", "rain.zarr"])
@pytest.mark.parametrize(
    ("block_hours", "expected_starts"),
    [(24, [0, 33, 73]), (96, [0, 73]), (10, [0, 20, 33, 53, 73])],
)
def test_blocks_of_a_sliced_record_end_where_its_chunks_do(
    tmp_path, monkeypatch, name, block_hours, expected_starts
):
    depths_mm = np.random.default_rng(0).random((90 if block_hours == 10 else 104, 2, 3), np.float32)
    dataset = make_rain(depths_mm).to_dataset()
    if name.endswith(".zarr"):
        dataset.to_zarr(
            tmp_path / name, consolidated=False, encoding={"precipitation": {"chunks": (40, 2, 3)}}
        )
    else:
        dataset.to_netcdf(tmp_path / name, encoding={"precipitation": {"chunksizes": (40, 2, 3)}})
    monkeypatch.setattr(record, "BLOCK_VALUES", block_hours * 6)
    starts, fields = zip(*blocks(open_rain(tmp_path / name)[7:]), strict=True)
    assert list(starts) == expected_starts
    np.testing.assert_array_equal(np.concatenate(fields), depths_mm[7:])
