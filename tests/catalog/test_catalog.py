"""Building a catalog, opening it, and excluding episodes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import make_rain

from stormgen import allow_overwrite
from stormgen.catalog import build_catalog, open_catalog, tile_series
from stormgen.cli import main
from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall import write_rain
from stormgen.readers import open_rain

WEST_COLUMNS = slice(0, 24)
EAST_COLUMNS = slice(24, 48)


def make_depths():
    """Return 300 hours on two tiles of 20 by 24 cells."""
    depths_mm = np.zeros((300, 20, 48), dtype="float32")
    for hour in range(10):  # A block of 6 by 4 cells that moves east at two cells per hour.
        depths_mm[20 + hour, 7:13, 1 + 2 * hour : 5 + 2 * hour] = 5
    depths_mm[40:60, :, WEST_COLUMNS] = 1
    depths_mm[35:55, :, EAST_COLUMNS] = 1
    depths_mm[100:130, :, EAST_COLUMNS] = 2
    depths_mm[115] = np.nan
    depths_mm[165:215, :, WEST_COLUMNS] = 1
    depths_mm[270:280, :, WEST_COLUMNS] = 3
    return depths_mm


def build_test_catalog(output_directory, depths_mm=None, **options):
    """Build a catalog whose validation split starts at hour 200 and whose test split starts at hour 260."""
    rain = make_rain(make_depths() if depths_mm is None else depths_mm)
    times = rain.indexes["time"]
    default_options = {"tile": 24, "validation_from": times[200], "test_from": times[260]}
    return build_catalog(rain, output_directory, **default_options | options)


@pytest.fixture(scope="module")
def reference_catalog(tmp_path_factory):
    return build_test_catalog(tmp_path_factory.mktemp("catalog") / "my storms é")


@pytest.fixture
def catalog_directory(reference_catalog, tmp_path):
    """A copy of the reference catalog that a test may modify."""
    return shutil.copytree(reference_catalog.path, tmp_path / "copy")


def edit_episode_csv(directory, edit_table, **csv_options):
    path = directory / "episodes.csv"
    edit_table(pd.read_csv(path, dtype=str)).to_csv(path, index=False, **csv_options)


def make_use_edit(episode_name, use_text="no"):
    """Return an edit that sets the `use` of one episode."""
    return lambda table: table.assign(use=table.use.mask(table.episode == episode_name, use_text))


def test_episodes_are_detected_split_and_censored(reference_catalog):
    columns = ["tile", "split", "first_index", "stop_index", "censored_start", "censored_end"]
    assert reference_catalog.episodes[columns].to_numpy().tolist() == [
        ["T1", "train", 20, 30, False, False],
        ["T2", "train", 35, 55, False, False],
        ["T1", "train", 40, 60, False, False],
        ["T2", "train", 100, 115, False, True],
        ["T2", "train", 116, 130, True, False],
        ["T1", "train", 165, 176, False, True],
        ["T1", "buffer", 176, 200, True, True],
        ["T1", "validation", 200, 215, True, False],
        ["T1", "test", 270, 280, False, False],
    ]


def test_descriptors_and_speed_match_a_known_storm(reference_catalog):
    episode = reference_catalog.episodes.iloc[0]
    times = reference_catalog.rain.indexes["time"]
    assert (episode.start, episode.end, episode.hours) == (times[20], times[29], 10)
    assert (episode.depth_mm, episode.peak_mm_h, episode.span_h) == pytest.approx((2.5, 5, 10))
    assert (episode.active_h, episode.wet_mean_mm_h, episode.wet_fraction) == pytest.approx((10, 5, 0.05))
    assert episode.speed_km_h == pytest.approx(6, abs=0.3)


def test_the_whole_record_is_stored_with_its_gaps(reference_catalog):
    np.testing.assert_array_equal(reference_catalog.fields(0, 300), make_depths())
    assert reference_catalog.runs("train") == [(0, 115), (116, 176)]
    assert reference_catalog.observed_years == pytest.approx(299 / 8766)
    assert reference_catalog.periods["validation"] == tuple(
        reference_catalog.rain.indexes["time"][[200, 235]]
    )


def test_windows_stop_at_gaps_and_at_the_end_of_the_split(reference_catalog):
    windows = reference_catalog.windows("train", 24, stride=12)
    assert windows.first_index.tolist() == [26, 41, 46, 53, 58, 106, 122, 171]
    assert windows.hours.tolist() == [24, 24, 24, 24, 24, 9, 24, 5]


def test_results_do_not_depend_on_block_size(reference_catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(tile_series, "BLOCK_VALUES", 1)
    episodes = build_test_catalog(tmp_path / "small").episodes
    pd.testing.assert_frame_equal(episodes, reference_catalog.episodes, atol=1e-4)


def test_the_wet_threshold_depends_only_on_the_training_split(reference_catalog, tmp_path):
    depths_mm = make_depths()
    depths_mm[220:] += 0.001
    assert build_test_catalog(tmp_path / "drizzle", depths_mm).wet_mm == reference_catalog.wet_mm


def test_a_half_missing_tile_is_a_gap(tmp_path):
    depths_mm = make_depths()
    depths_mm[50, :, :12] = np.nan
    episodes = build_test_catalog(tmp_path / "outage", depths_mm).episodes
    assert episodes.hours[1:4].tolist() == [20, 10, 9]
    assert episodes.censored_end[1:4].tolist() == [False, True, False]


def test_spikes_are_masked_and_counted(tmp_path):
    depths_mm = make_depths()
    depths_mm[80, 10, 10] = 400
    screened = build_test_catalog(tmp_path / "screened", depths_mm)
    assert np.isnan(screened.fields(80, 81)[0, 10, 10])
    assert any("1 spike, in 1 cell-hours" in warning for warning in screened.warnings)
    unscreened = build_test_catalog(tmp_path / "unscreened", depths_mm, screen_spikes=False)
    assert unscreened.fields(80, 81)[0, 10, 10] == 400


def test_spikes_are_masked_before_regridding(tmp_path):
    depths_mm = np.ones((12, 30, 36), dtype="float32")
    depths_mm[5, 10, 13] = 200  # This would be 23 mm after averaging over a 3 km cell.
    catalog = build_catalog(make_rain(depths_mm, cell_km=1), tmp_path / "fine")
    assert (catalog.cell_km, catalog.source_cell_km, catalog.rain.shape) == (3, 1, (12, 10, 12))
    assert np.argwhere(np.isnan(catalog.fields(0, 12))).tolist() == [[5, 3, 4]]
    assert catalog.episodes.peak_mm_h.tolist() == pytest.approx([1])


def test_long_steps_and_storm_sets_are_rejected(tmp_path):
    with pytest.raises(StormGenError, match="needs hourly rain"):
        build_catalog(make_rain(make_depths(), step_hours=6), tmp_path / "steps")
    with pytest.raises(StormGenError, match="members"):
        build_catalog(make_rain(make_depths()[None]), tmp_path / "members")


def test_the_command_forwards_its_options(tmp_path, capsys):
    write_rain(make_rain(make_depths()), tmp_path / "rain.nc")
    options = ["--tile", "24", "--min-hours", "20", "--wet-mm", "0.5", "--test-from", "2020-06-12"]
    main(["catalog", str(tmp_path / "rain.nc"), "--out", str(tmp_path / "out"), *options])
    catalog = open_catalog(tmp_path / "out")
    assert (len(catalog.tiles), catalog.episodes.hours.min(), catalog.wet_mm) == (2, 20, 0.5)
    assert "Test        2020-06-12T00:00Z" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--tile", 0), "--tile is 0"),
        (("--active-mm", 1), "--active-mm at most --onset-mm"),
        (("--quiet-hours", 0), "--quiet-hours is 0"),
        (("--wet-mm", -1), "--wet-mm is -1"),
    ],
)
def test_command_errors_name_the_option(cli, tmp_path, options, expected_message):
    write_rain(make_rain(make_depths()), tmp_path / "rain.nc")
    exit_code, _, stderr = cli("catalog", tmp_path / "rain.nc", "--out", tmp_path / "out", *options)
    assert exit_code == 1
    assert expected_message in stderr


def test_a_catalog_never_replaces_its_input(catalog_directory):
    with pytest.raises(StormGenError, match="replace the input"):
        build_catalog(open_catalog(catalog_directory).rain, catalog_directory)


def list_exclusions(catalog):
    return catalog.episodes[~catalog.episodes.use][["tile", "first_index", "stop_index"]].to_numpy().tolist()


def test_rebuilding_retains_exclusions_and_added_columns(catalog_directory):
    edit_episode_csv(catalog_directory, make_use_edit("E0003"))
    edit_episode_csv(catalog_directory, lambda table: table.assign(note=table.episode.map({"E0003": "007"})))
    depths_mm = make_depths()
    depths_mm[1:11, :, EAST_COLUMNS] = 1  # A new first episode renumbers the others.
    catalog = build_test_catalog(catalog_directory, depths_mm)
    assert list_exclusions(catalog) == [["T2", 35, 55], ["T1", 40, 60]]
    table = pd.read_csv(catalog_directory / "episodes.csv", dtype=str).dropna(subset="note")
    assert table[["episode", "note"]].to_numpy().tolist() == [["E0004", "007"]]

    catalog = build_test_catalog(catalog_directory, tile=48)  # One tile covers both.
    assert list_exclusions(catalog) == [["T1", 20, 60]]


def test_exclusion_covers_the_same_storm_on_other_tiles_and_no_other(tmp_path):
    depths_mm = np.zeros((300, 20, 96), "float32")
    depths_mm[40:60, :, :24] = depths_mm[50:70, :, 24:48] = 1
    depths_mm[65:90, :, 48:60] = 1  # This overlaps only the second episode in time.
    depths_mm[40:60, :, 80:] = 1  # This is simultaneous with the first, and not connected to it.
    directory = tmp_path / "catalog"
    build_test_catalog(directory, depths_mm)
    expected_exclusions = [["T1", 40, 60], ["T2", 50, 70]]
    edit_episode_csv(directory, lambda table: table.assign(use=table.use.mask(table.tile == "T1", "no")))
    catalog = open_catalog(directory)
    assert list_exclusions(catalog) == expected_exclusions
    assert not (catalog.fields(0, 300)[:, :, :48] > 0).any()
    assert list_exclusions(build_test_catalog(directory, depths_mm)) == expected_exclusions

    edit_episode_csv(directory, lambda table: table[table.tile != "T1"])
    assert list_exclusions(build_test_catalog(directory, depths_mm)) == [["T1", 40, 60]]


def test_exclusion_outside_a_rebuilt_catalog_returns_with_its_period(catalog_directory):
    edit_episode_csv(catalog_directory, lambda table: table[table.episode != "E0009"])
    with pytest.warns(StormGenWarning, match="No episode .* 2020-06-12T07:00Z to 2020-06-12T16:00Z"):
        assert list_exclusions(build_test_catalog(catalog_directory, make_depths()[:265])) == []
    assert list_exclusions(build_test_catalog(catalog_directory)) == [["T1", 270, 280]]


def test_unreadable_exclusions_are_discarded_only_on_request(catalog_directory):
    edit_episode_csv(catalog_directory, make_use_edit("E0003", "maybe"))
    with pytest.raises(StormGenError, match=r"write yes or no.*allow_overwrite"):
        build_test_catalog(catalog_directory)
    with allow_overwrite():
        assert list_exclusions(build_test_catalog(catalog_directory)) == []


def test_continuous_rain_and_no_rain_are_reported(tmp_path):
    wet_catalog = build_test_catalog(tmp_path / "wet", make_depths() + 1)
    assert any("may merge several storms" in warning for warning in wet_catalog.warnings)
    dry_catalog = build_test_catalog(tmp_path / "dry", make_depths() * 0)
    assert any("No episode" in warning for warning in dry_catalog.warnings)
    assert dry_catalog.windows("train", 24).empty


@pytest.mark.parametrize(
    ("edit_table", "covers_other_tile"),
    [
        (make_use_edit("E0003"), True),
        (make_use_edit("E0003", "FALSE"), True),
        (make_use_edit("E0003", "Tile"), False),
        (lambda table: table[table.episode != "E0003"], False),
    ],
)
def test_an_excluded_episode_is_missing_not_dry(catalog_directory, edit_table, covers_other_tile):
    edit_episode_csv(catalog_directory, edit_table)
    catalog = open_catalog(catalog_directory)
    expected_mm = make_depths()
    expected_mm[40:60, :, WEST_COLUMNS] = np.nan
    if covers_other_tile:
        expected_mm[35:55, :, EAST_COLUMNS] = np.nan
    np.testing.assert_array_equal(catalog.fields(45, 100), expected_mm[45:100])
    np.testing.assert_array_equal(catalog.fields(0, 39), expected_mm[:39])
    windows = catalog.windows("train", 24)
    assert "E0003" not in set(windows.episode)
    assert windows.hours[windows.episode == "E0001"].tolist() == [14]


def test_an_excluded_episode_also_masks_the_nearest_untiled_cells(tmp_path):
    depths_mm = np.zeros((100, 30, 57), "float32")
    depths_mm[20:40] = 1
    directory = tmp_path / "catalog"
    build_catalog(make_rain(depths_mm), directory, tile=24)

    edit_episode_csv(directory, make_use_edit("E0001", "tile"))
    catalog = open_catalog(directory)
    fields = catalog.fields(0, 100)
    assert np.isnan(fields[20:40, :, :28]).all()
    assert (fields[20:40, :, 30:] == 1).all()
    assert (fields[20:40, *catalog.tiles["T2"]] == 1).all()
    assert not fields[:20].any()
    assert not fields[40:].any()

    edit_episode_csv(directory, make_use_edit("E0002"))
    assert not (open_catalog(directory).fields(0, 100) > 0).any()


def test_a_file_saved_by_a_spreadsheet_gives_the_same_episodes(reference_catalog, catalog_directory):
    def reformat_table(table):
        table = table.assign(
            start="01.06.19 05:00", end="43617,25", depth_mm="2,5", use="WAHR", notes="à voir"
        )
        empty_row_label = 99
        return table.rename(columns=str.title).reindex([*table.index[::-1], empty_row_label])

    edit_episode_csv(catalog_directory, reformat_table, sep=";", encoding="utf-8-sig")
    pd.testing.assert_frame_equal(open_catalog(catalog_directory).episodes, reference_catalog.episodes)


@pytest.mark.parametrize(
    ("edit_table", "expected_message"),
    [
        (make_use_edit("E0003", "maybe"), "write yes or no"),
        (make_use_edit("E0003", ""), "write yes or no"),
        (lambda table: table.drop(columns="use"), "no 'use' column"),
        (lambda table: table.replace("E0003", "E0099"), "E0099"),
        (lambda table: table.replace("test", "train"), "splits are defined by time"),
        (lambda table: pd.concat([table, table.assign(use="no")]), "both yes and no"),
    ],
)
def test_ambiguous_edits_are_rejected(catalog_directory, edit_table, expected_message):
    edit_episode_csv(catalog_directory, edit_table)
    with pytest.raises(StormGenError, match=expected_message):
        open_catalog(catalog_directory)


def test_newer_damaged_and_absent_catalogs_are_rejected(catalog_directory):
    metadata_path = catalog_directory / "catalog.json"
    metadata_path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(StormGenError, match="upgrade"):
        open_catalog(catalog_directory)
    metadata_path.write_text("{")
    with pytest.raises(StormGenError, match="damaged"):
        open_catalog(catalog_directory)
    with pytest.raises(StormGenError, match="not a catalog"):
        open_catalog(catalog_directory / "absent")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"test_from": "1990-01-01"}, "not inside the record"),
        ({"test_from": "07/01/2019"}, "not a time"),
        ({"tile": 0}, "`tile` is 0"),
        ({"depths_mm": make_depths() * np.nan}, "no data"),
    ],
)
def test_a_failed_build_preserves_the_previous_catalog(
    reference_catalog, catalog_directory, options, expected_message
):
    with pytest.raises(StormGenError, match=expected_message):
        build_test_catalog(catalog_directory, **options)
    pd.testing.assert_frame_equal(open_catalog(catalog_directory).episodes, reference_catalog.episodes)


def test_any_record_can_be_marked_as_picked_storms(reference_catalog, tmp_path):
    write_rain(make_rain(make_depths()), tmp_path / "rain.nc")
    main(["catalog", str(tmp_path / "rain.nc"), "--tile", "24", "--picked", "--out", str(tmp_path / "out")])
    catalog = open_catalog(tmp_path / "out")
    assert catalog.selected and catalog.rain.attrs["selected"]
    assert np.isnan(catalog.observed_years)
    assert reference_catalog.observed_years > 0


def test_selected_storms_are_usable_but_give_no_observed_years(shared, tmp_path):
    rain = open_rain(shared / "iowa_storms" / "catalog_75x156.nc")
    catalog = build_catalog(rain, tmp_path / "iowa", validation_from="2003-06-01", test_from="2003-07-01")
    assert catalog.selected
    assert np.isnan(catalog.observed_years)
    assert catalog.episodes.censored_start.any()
    for split, expected_hours in {"train": 7 * 24, "validation": 24, "test": 48}.items():
        assert sum(stop - start for start, stop in catalog.runs(split)) == expected_hours
        assert len(catalog.windows(split, 12))
