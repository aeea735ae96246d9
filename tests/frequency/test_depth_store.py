"""Depth tables are rearranged in place, in memory and in the temporary file."""

import tempfile

import numpy as np
import pytest
from frequency_records import create_cell_basin, create_storm_record

from stormgen import rainfall_frequency
from stormgen.frequency import depth_store


@pytest.mark.parametrize("max_in_memory_values", [0, 10**6], ids=["file", "memory"])
@pytest.mark.parametrize("seed", range(3))
def test_finalize_orders_rows_and_drops_columns_without_changing_other_tables(
    monkeypatch, max_in_memory_values, seed
):
    monkeypatch.setattr(depth_store, "MAX_IN_MEMORY_VALUES", max_in_memory_values)
    rng = np.random.default_rng(seed)
    shapes = {"wide": (20, 9), "narrow": (20, 4), "single": (20, 1)}
    expected = {}
    actual = {}
    with depth_store.open_depth_tables(shapes) as tables:
        rows_by_slot = {name: {} for name in shapes}
        for _ in range(60):
            for name, rows in rows_by_slot.items():
                slot_count, position_count = shapes[name]
                if len(rows) == slot_count:
                    released_slot = int(rng.choice(list(rows)))
                    tables[name].release_row(released_slot)
                    del rows[released_slot]
                row = rng.normal(1, 1, position_count).astype(np.float32)
                rows[tables[name].add_row(row)] = row
        for name, rows in rows_by_slot.items():
            slots = rng.permutation(list(rows))[:15].tolist()
            position_mask = np.arange(shapes[name][1]) % 3 != 1
            expected[name] = np.array([rows[slot][position_mask] for slot in slots]).clip(0)
            actual[name] = tables[name].finalize(slots, position_mask)
    np.testing.assert_equal(actual, expected)


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
def test_an_analysis_uses_one_temporary_file(monkeypatch):
    files = []
    create_file = tempfile.TemporaryFile

    def record_file(**options):
        files.append(create_file(**options))
        return files[-1]

    monkeypatch.setattr(depth_store, "MAX_IN_MEMORY_VALUES", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", record_file)
    rain, _ = create_storm_record()
    basins = create_cell_basin((0, 0, 2, 2), (2, 3, 1, 2), names=("upper", "lower"))
    result = rainfall_frequency(rain, basins, [3, 24])
    assert [file.closed for file in files] == [True]
    assert result.weighted["lower", 24].depth_mm.max() == pytest.approx(result.table.largest_mm.iloc[-1])
