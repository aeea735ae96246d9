"""Storm plots and animations show the requested basin, hours and members."""

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import stormgen
from stormgen.rainfall import Basin, Grid, create_rain_array
from stormgen.rainfall.grid import create_equal_area_crs

GRID = Grid.create_centred((4, 6), 10, create_equal_area_crs(-95, 30))
# The cell in row 2 and column 4.
BASIN = Basin((shapely.box(10_000, 0, 20_000, 10_000),), GRID.crs)


@pytest.fixture
def storms():
    depths_mm = np.random.default_rng(0).gamma(2, 2, (3, 8, *GRID.shape)).astype("float32")
    return create_rain_array(depths_mm, pd.date_range("2020-05-01T01:00", periods=8, freq="h"), GRID)


@pytest.mark.parametrize("hours", [(2, 5), ("2020-05-01T02:00", "2020-05-01T00:00-05:00")])
def test_plot_shows_the_selected_hours_and_member_over_the_basin(storms, hours):
    figure = storms.stormgen.plot(basin=BASIN, hours=hours, members=[1])
    map_ax = figure.axes[0]
    np.testing.assert_allclose(map_ax.images[0].get_array(), storms.values[1, 2:5].sum(0), 1e-6)
    boundary = map_ax.lines[0].get_xydata()
    np.testing.assert_allclose(
        [np.nanmin(boundary, 0), np.nanmax(boundary, 0)], [[3.5, 1.5], [4.5, 2.5]], 1e-3
    )
    np.testing.assert_allclose(
        figure.axes[-1].patches[0].get_data().values, storms.values[1, 2:5, 2, 4], 1e-3
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"hours": (8, 12)}, "within 0 to 8"),
        ({"hours": (5, 2)}, "ascending"),
        ({"hours": 6}, "not a range"),
        ({"members": [3]}, "from 0 to 2"),
        ({"colour": "red"}, "no option 'colour'"),
    ],
)
def test_invalid_selection_is_rejected(storms, options, expected_message):
    with pytest.raises(stormgen.StormGenError, match=expected_message):
        stormgen.plot(storms, **options)


def test_command_writes_a_frame_per_step_and_replaces_only_a_figure(storms, tmp_path, cli):
    stormgen.write_rain(storms, tmp_path / "storms.nc")
    for name, hours in (("a.gif", "0,2"), ("a.gif", "2,5"), ("a.png", "2,5")):
        assert (
            cli("plot", tmp_path / "storms.nc", "--hours", hours, "--members", 1, "-o", tmp_path / name)[0]
            == 0
        )
    with Image.open(tmp_path / "a.gif") as animation:
        assert animation.n_frames == 3
    (tmp_path / "b.gif").write_text("user content")
    assert cli("plot", tmp_path / "storms.nc", "-o", tmp_path / "b.gif")[0] == 1
    assert (tmp_path / "b.gif").read_text() == "user content"
