"""Continuation cases, the storm set that every source produces, and the model as a source."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from showers import make_showers

from stormgen import StormGenError, load_model, storm_table
from stormgen.catalog.cases import ContinuationCase, cases, continue_cases
from stormgen.generation.source import model_nowcast, model_source
from stormgen.rivals import all_dry, observed_sample, persistence, rolled, transposition
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors


def yield_observed(case, hours, conditioning, seed, member_indices):
    return ((case.observed, {"origin": "observed"}) for _ in member_indices)


def forecast_noise(history, hours, rng):
    return rng.random((hours, *history.shape[1:]))


def test_cases_are_complete_and_subsampled_over_both_tiles(catalog):
    all_cases = cases(catalog, "validation", hours=24)
    _, stop_index = catalog.runs("validation")[-1]
    assert all(236 <= case.first_index <= stop_index - 24 for case in all_cases)
    assert len(all_cases) < len(catalog.windows("validation", 24))
    subsample = cases(catalog, "validation", hours=24, limit=len(all_cases) // 2)
    assert len(subsample) == len(all_cases) // 2
    assert {case.tile for case in subsample} == {"T1", "T2"}


def test_history_before_the_record_is_missing(catalog):
    history = ContinuationCase(catalog, "E0001", "T1", 2, 3).history
    assert np.isnan(history[:4]).all()
    assert (history[4:] == 0).all()


@pytest.mark.parametrize("file_name", [None, "set.nc"])
def test_member_coordinates_locate_each_member_in_the_record(catalog, sample_cases, tmp_path, file_name):
    output_path = tmp_path / file_name if file_name else None
    storms = continue_cases(yield_observed, sample_cases, 2, hours=12, told=("depth_mm",), out=output_path)
    table = storm_table(storms)
    assert table.weight.sum() == pytest.approx(1)
    assert table.stress_test.all()
    assert table.x_offset.nunique() == 2
    assert table.asked_peak_mm_h.isna().all()
    assert np.allclose(table.asked_depth_mm, table.depth_mm)
    for member in storms:
        expected = catalog.rain.sel(
            time=member.history_end.values + pd.to_timedelta(np.arange(1, 13), "h"),
            x=member.x.values + member.x_offset.values,
            y=member.y.values + member.y_offset.values,
        )
        np.testing.assert_array_equal(member, expected)
        descriptors = {name: float(member[name]) for name in DESCRIPTORS}
        assert descriptors == pytest.approx(compute_descriptors(expected.values))


def test_random_stream_of_a_case_is_independent_of_other_cases(sample_cases):
    source = rolled(forecast_noise)
    storms = continue_cases(source, sample_cases, 2, hours=2).values
    assert len(np.unique(storms[:, 0, 0, 0])) == 8
    np.testing.assert_array_equal(continue_cases(source, sample_cases[2:], 1, hours=2), storms[4::2])
    assert not np.array_equal(continue_cases(source, sample_cases, 2, hours=2, seed=1), storms)


def test_no_source_reads_rain_after_the_history(catalog, sample_cases, monkeypatch):
    case = sample_cases[0]
    sources = all_dry, persistence, transposition(catalog), observed_sample(catalog), model_source()
    read_fields = type(catalog).fields
    stop_indices = []

    def record_read(self, start_index, stop_index):
        stop_indices.append(stop_index)
        return read_fields(self, start_index, stop_index)

    monkeypatch.setattr(type(catalog), "fields", record_read)
    for source in sources:
        assert len(list(source(case, 12, {"depth_mm": 3.0}, 0, range(2)))) == 2
    assert max(stop_indices) == case.first_index


@pytest.mark.parametrize(
    ("options", "message"),
    [({"told": ("depth",)}, "no descriptor"), ({"told": ("depth_mm",), "hours": 6}, "same hours")],
)
def test_invalid_requests_are_rejected(sample_cases, options, message):
    with pytest.raises(StormGenError, match=message):
        continue_cases(all_dry, sample_cases, 1, **options)


def test_model_delivers_the_conditioning_depth(sample_cases):
    storms = continue_cases(model_source(), sample_cases[:2], 2, hours=12, told=("depth_mm",))
    np.testing.assert_allclose(storms.depth_mm, storms.asked_depth_mm, rtol=0.01)
    assert not np.array_equal(storms[0], storms[1])
    assert not storms.controls_dropped.any()


def test_model_conditioned_on_a_dry_continuation_is_dry(catalog):
    assert not make_showers()[280:286].any()
    dry_case = ContinuationCase(catalog, "E1", "T1", 280, 6)
    storms = continue_cases(model_source(), [dry_case], 2, hours=6, told=DESCRIPTORS)
    assert (storms == 0).all()


def test_model_records_dropped_controls_and_extrapolation(sample_cases):
    case = sample_cases[0]
    ((rain, metadata),) = model_source()(case, 3, {"depth_mm": 0.004, "span_h": 0}, 0, [0])
    assert metadata["controls_dropped"]
    assert rain.sum(0).mean() == pytest.approx(0.004, rel=0.01)
    ((_, metadata),) = model_source()(case, 3, {"depth_mm": 400}, 0, [0])
    assert metadata["outside_training_range"]


def test_model_rejects_another_cell_size(sample_cases):
    with pytest.raises(StormGenError, match="catalog with cell_km=1,"):
        continue_cases(model_source(replace(load_model(), cell_km=1)), sample_cases, 1)
    compatible_model = replace(load_model(), cell_km=3.1)  # This is within the tolerance of `train`.
    assert len(continue_cases(model_source(compatible_model), sample_cases[:1], 1)) == 1


def test_model_can_be_rolled(sample_cases):
    storms = continue_cases(rolled(model_nowcast()), sample_cases[:1], 2, hours=5)
    assert np.isfinite(storms).all()
    assert storms.depth_mm.max() > 0.1
    assert storms.depth_mm.std() > 0
