"""Animate a storm set or a record as a GIF."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from stormgen.errors import Parameter, StormGenError
from stormgen.plotting.maps import HOURLY_LEVELS_MM, add_colorbar, draw_basin_boundary, draw_rain
from stormgen.plotting.storm_selection import ELAPSED_HOURS, HourRange, has_member_dates, select_storm_view
from stormgen.rainfall import Basin, Grid, as_rain, get_source_files, get_step_hours
from stormgen.rainfall.polygons import BasinLike, as_basin, get_basin_paths
from stormgen.rainfall.record import format_time
from stormgen.runtime import PathLike, ResultKind, write_file_atomically

DEFAULT_MEMBER_COUNT = 4
MAX_MEMBER_COUNT = 6
MAX_FRAME_COUNT = 500
_MAX_DRAWN_CELLS = 600  # Per side. A panel has fewer pixels than this.
_FRAME_DURATION_MS = 350
_HEAVY_RAIN_LEVELS_MM_H = (0.1, 1, 2, 4, 7, 12, 20, 35, 60, 100)
# `detect_kind` identifies a figure by this address.
_GIF_COMMENT = "StormGen, with Matplotlib, https://matplotlib.org/"


def animate(
    rain: xr.DataArray,
    out: PathLike,
    *,
    basin: BasinLike | None = None,
    hours: HourRange | None = None,
    members: Sequence[int] | None = None,
) -> Path:
    """Write a GIF of rainfall intensity, with one frame per time step and the members side by side.

    Parameters
    ----------
    rain : xarray.DataArray
        A gridded storm set or record, in mm per step. Missing cells are grey.
    out : path-like
        The file to write. Its name must end in ``.gif``.
    basin : Basin, path or shapely geometry, optional
        A boundary to draw on each map.
    hours : pair of float or of str, optional
        The start and the end, as hours from the start of the rain or as ISO 8601 times.
    members : sequence of int, optional
        The numbers of up to six members. By default, the first four.

    Returns
    -------
    pathlib.Path
        The path of the file.

    Raises
    ------
    StormGenError
        If the selection is empty, or has over 500 steps or six members.

    Examples
    --------
    >>> storms = stormgen.open_rain("storms.nc")
    >>> stormgen.animate(storms, "storms.gif", basin="basin.shp", hours=(6, 18), members=[0, 5])
    """
    if Path(out).suffix.lower() != ".gif":
        raise StormGenError(
            t"{out} is not the name of an animation; give {Parameter('out')} the suffix .gif."
        )
    input_paths = [*get_source_files(rain), *get_basin_paths(basin)]
    polygons = None if basin is None else as_basin(basin)
    view = select_storm_view(as_rain(rain, keep_step=True), polygons, hours, members)
    if view.sizes["time"] > MAX_FRAME_COUNT:
        raise StormGenError(
            t"The rain has {view.sizes['time']:,} steps, and an animation at most {MAX_FRAME_COUNT}; select "
            t"fewer with {Parameter('hours')}."
        )
    if members is not None and len(members) > MAX_MEMBER_COUNT:
        raise StormGenError(
            t"{Parameter('members')} lists {len(members)}; expected up to {MAX_MEMBER_COUNT}."
        )
    stride = -(-max(view.shape[-2:]) // _MAX_DRAWN_CELLS)
    view = view.isel(y=slice(None, None, stride), x=slice(None, None, stride))
    if "member" in view.dims:
        shown = view[: DEFAULT_MEMBER_COUNT if members is None else None]
        storms = {f"Member {storm['member'].item()}": storm for storm in shown}
    else:
        storms = {"": view}
    if has_member_dates(view):
        titles = [f"Hour {hour:.4g}" for hour in view[ELAPSED_HOURS].values]
    else:
        titles = [f"Step ending {format_time(time)}" for time in view["time"].values]
    with write_file_atomically(out, input_paths, ResultKind.FIGURE) as path:
        intensities_mm_h = {name: storm.values / get_step_hours(view) for name, storm in storms.items()}
        write_animation(intensities_mm_h, titles, path, Grid.from_rain(view), polygons)
    return Path(out)


def write_animation(
    storms: Mapping[str, np.ndarray],
    titles: Sequence[str],
    path: Path,
    grid: Grid | None = None,
    basin: Basin | None = None,
) -> None:
    """Write a GIF of named storms (time, y, x; mm/h) side by side, with a title for each step."""
    panel_size_in = 4.8 if len(storms) == 1 else 2.6
    figure = Figure((panel_size_in * len(storms) + 1, panel_size_in + 0.6), dpi=90, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    heading = figure.suptitle(titles[0])
    is_heavy = max(np.nanmax(storm, initial=0) for storm in storms.values()) > 2 * HOURLY_LEVELS_MM[-1]
    axes = figure.subplots(1, len(storms), squeeze=False)[0]
    for ax, (name, storm) in zip(axes, storms.items(), strict=True):
        image = draw_rain(ax, storm[0], _HEAVY_RAIN_LEVELS_MM_H if is_heavy else HOURLY_LEVELS_MM)
        ax.set_title(name, fontsize="medium")
        if grid is not None:
            ax.set_aspect(grid.sides_km[1] / grid.sides_km[0])
            if basin is not None:
                draw_basin_boundary(ax, grid, basin)
    add_colorbar(figure, image, axes, "Intensity, mm/h")
    frames = []
    for step_index, title in enumerate(titles):
        heading.set_text(title)
        for ax, storm in zip(axes, storms.values(), strict=True):
            ax.images[0].set_data(storm[step_index])
        canvas.draw()
        figure.set_layout_engine("none")  # Later frames keep the layout of the first.
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    frames[0].save(
        path,
        save_all=True,
        append_images=frames[1:],
        duration=_FRAME_DURATION_MS,
        loop=0,
        comment=_GIF_COMMENT,
    )
