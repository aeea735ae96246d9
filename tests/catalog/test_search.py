"""Tile placement, splits and the episode rule, tested on arrays."""

import numpy as np
import pytest

from stormgen.catalog.episodes import EpisodeRule, calibrate_wet_mm, find_episodes
from stormgen.catalog.splits import compute_split_spans
from stormgen.catalog.tiles import place_tiles
from stormgen.errors import StormGenError

DRY = [0.0]
WET = [1.0]


def find_test_episodes(mean_mm, wet_fraction=None, split_spans=None):
    mean_mm = np.array(mean_mm)
    wet_fraction = np.zeros_like(mean_mm) if wet_fraction is None else np.array(wet_fraction)
    return find_episodes(mean_mm, wet_fraction, split_spans or {"train": (0, len(mean_mm))}, EpisodeRule())


def list_index_ranges(episodes):
    return [(episode.first_index, episode.stop_index) for episode in episodes]


def test_seven_quiet_hours_end_an_episode_but_six_do_not():
    assert find_test_episodes(DRY * 7 + WET * 8 + DRY * 6 + WET * 8 + DRY * 7) == [
        (7, 29, "train", False, False)
    ]
    episodes = find_test_episodes(DRY * 7 + WET * 8 + DRY * 7 + WET * 8 + DRY * 7)
    assert list_index_ranges(episodes) == [(7, 15), (22, 30)]


def test_drizzle_continues_an_episode_but_does_not_start_one():
    assert find_test_episodes(DRY * 7 + [0.01] * 20 + DRY * 7) == []
    assert find_test_episodes(DRY * 7 + [0.01] * 3 + [0.02] + [0.005] * 7 + DRY * 7) == [
        (10, 18, "train", False, False)
    ]


def test_wet_area_alone_makes_an_episode():
    episodes = find_test_episodes(DRY * 22, DRY * 7 + [0.002] + [0.0005] * 7 + DRY * 7)
    assert list_index_ranges(episodes) == [(7, 15)]


def test_an_episode_of_seven_hours_is_not_listed():
    assert find_test_episodes(DRY * 7 + WET * 7 + DRY * 7) == []


def test_gaps_and_record_ends_censor_episodes():
    assert find_test_episodes(DRY * 6 + WET * 8 + DRY * 7) == [(6, 14, "train", True, False)]
    assert find_test_episodes(DRY * 7 + WET * 8 + DRY * 6) == [(7, 15, "train", False, True)]
    assert find_test_episodes(DRY * 7 + WET * 8 + [np.nan] + WET * 8 + DRY * 7) == [
        (7, 15, "train", False, True),
        (16, 24, "train", True, False),
    ]


def test_an_episode_is_clipped_at_split_boundaries():
    assert find_test_episodes(
        DRY * 10 + WET * 50 + DRY * 10, split_spans={"train": (0, 20), "test": (44, 70)}
    ) == [
        (10, 20, "train", False, True),
        (20, 44, "buffer", True, True),
        (44, 60, "test", True, False),
    ]


def test_calibration_counts_the_smallest_step_of_a_product_as_wet():
    depths_mm = np.array([0, 0, np.nan] + [0.1] * 10 + [2] * 30, dtype="float32")
    assert 0.097 < calibrate_wet_mm([depths_mm[:20], depths_mm[20:]]) <= depths_mm[3]
    assert calibrate_wet_mm([np.linspace(0, 10, 1001)]) == pytest.approx(0.5, rel=0.03)


def test_thresholds_out_of_order_are_rejected():
    with pytest.raises(StormGenError, match="`active_mm` at most `onset_mm`"):
        EpisodeRule(active_mm=1)


def test_default_splits_divide_observed_hours_with_a_buffer():
    is_observed = np.ones(3048, dtype=bool)
    is_observed[100:1100] = False
    assert compute_split_spans(is_observed) == {
        "train": (0, 2400),
        "validation": (2424, 2724),
        "test": (2748, 3048),
    }


def test_default_splits_do_not_divide_selected_storms():
    is_observed = np.arange(10 * 500) % 500 < 24
    hour_counts = [is_observed[start:stop].sum() for start, stop in compute_split_spans(is_observed).values()]
    assert hour_counts == [7 * 24, 2 * 24, 24]


def test_one_fixed_boundary_determines_the_other():
    is_observed = np.ones(1000, dtype=bool)
    assert compute_split_spans(is_observed, validation_index=576) == {
        "train": (0, 552),
        "validation": (576, 776),
        "test": (800, 1000),
    }
    spans = compute_split_spans(is_observed, test_index=898)
    assert spans["test"] == (898, 1000)
    assert spans["train"][1] == pytest.approx(700, abs=1)


def test_a_record_too_short_to_split_is_all_training():
    assert compute_split_spans(np.ones(72, dtype=bool)) == {"train": (0, 72)}


def test_no_training_hours_is_rejected():
    with pytest.raises(StormGenError, match="left for training"):
        compute_split_spans(np.ones(500, dtype=bool), validation_index=20)


def test_tile_rows_shift_to_fit_irregular_coverage():
    is_covered = np.zeros((40, 70), dtype=bool)
    is_covered[:20, 3:43] = is_covered[20:, 25:65] = True
    tile_counts = np.zeros(is_covered.shape, dtype=int)
    for tile in place_tiles(is_covered, 20).values():
        tile_counts[tile] += 1
    np.testing.assert_array_equal(tile_counts, is_covered)


def test_tiles_span_a_side_shorter_than_the_tile_size():
    assert place_tiles(np.ones((9, 14), dtype=bool), 128) == {"T1": (slice(0, 9), slice(0, 14))}
    assert place_tiles(np.ones((9, 32), dtype=bool), 16) == {
        "T1": (slice(0, 9), slice(0, 16)),
        "T2": (slice(0, 9), slice(16, 32)),
    }


def test_poor_coverage_gives_the_single_best_tile():
    assert place_tiles(np.tri(30, dtype=bool), 25) == {"T1": (slice(5, 30), slice(0, 25))}
