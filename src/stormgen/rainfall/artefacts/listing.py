"""The artefacts that were found in a record: their table, and the record without them."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import MessageLike, Parameter, StormGenWarning
from stormgen.plurals import format_count
from stormgen.rainfall.artefacts.detection import ArtefactKind, FlaggedCells
from stormgen.rainfall.artefacts.removal import remove_cells
from stormgen.rainfall.grid import LONLAT, Grid, get_transformer
from stormgen.rainfall.record import format_time
from stormgen.runtime.display import Displayable, DisplayParts, plot

_MAX_JOINED_DISTANCE_CELLS = 3


@dataclass(frozen=True, repr=False, eq=False)
class Artefacts(Displayable):
    """The radar artefacts of a record: spikes, rings, spokes and recurring clutter.

    It is the `artefacts` of `summarize` and of `rainfall_frequency`. `plot()` maps the wettest twelve.

    Attributes
    ----------
    rain
        The unscreened record.
    cells
        A structured array with the `step`, `row`, `column`, `kind` and `depth_mm` of each false value.
    is_screened
        False if screening was disabled, or does not apply to this rain.

    Examples
    --------
    >>> artefacts = stormgen.summarize(stormgen.open_rain("radar/")).artefacts
    >>> artefacts.table.head()
    >>> stormgen.write_rain(artefacts.remove(), "screened.nc")
    """

    rain: xr.DataArray
    cells: FlaggedCells
    is_screened: bool = True

    plot = plot

    @cached_property
    def groups(self) -> list[FlaggedCells]:
        """The cells of each artefact, in the order of `table`."""
        cells = self.cells
        is_clutter = cells["kind"] == ArtefactKind.CLUTTER
        groups = _split_by_fields(cells[is_clutter], ["row", "column"])
        for step_cells in _split_by_fields(cells[~is_clutter], ["step"]):
            groups += _split_by_distance(step_cells)
        return sorted(groups, key=lambda group: -group["depth_mm"].max())

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each artefact, wettest first.

        `time`, `lon`, `lat` and `depth_mm` are those of its largest value. Only clutter has a `step_count`
        above one. `restore` is the value of the parameter `restore` that leaves the artefact in the rain.
        """
        peaks = np.array([group[group["depth_mm"].argmax()] for group in self.groups], self.cells.dtype)
        table = self._describe_cells(peaks)
        kinds = [ArtefactKind(group["kind"].min()) for group in self.groups]
        table.insert(0, "kind", [kind.name.lower() for kind in kinds])
        table["step_count"] = np.array([len(np.unique(group["step"])) for group in self.groups], int)
        table["cell_count"] = np.array(list(map(len, self.groups)), int) // table["step_count"]
        table["restore"] = [
            _format_point(row.lon, row.lat) if row.kind == "clutter" else format_time(row.time)
            for row in table.itertuples()
        ]
        return table

    def build_cell_table(self) -> pd.DataFrame:
        """Return the `time`, `lon`, `lat` and `depth_mm` of each false value, wettest first."""
        return self._describe_cells(self.cells).sort_values("depth_mm", ascending=False, ignore_index=True)

    def _describe_cells(self, cells: FlaggedCells) -> pd.DataFrame:
        grid = Grid.from_rain(self.rain)
        lon, lat = get_transformer(grid.crs, LONLAT).transform(
            grid.x[cells["column"]].tolist(), grid.y[cells["row"]].tolist()
        )
        columns = {
            "time": self.rain["time"].values[cells["step"]],
            "lon": np.round(lon, 4),
            "lat": np.round(lat, 4),
            "depth_mm": cells["depth_mm"].astype(float).round(2),
        }
        return pd.DataFrame(columns)

    def remove(self, *, interpolate: bool = False) -> xr.DataArray:
        """Return the record with these artefacts as NaN, lazily.

        With `interpolate`, all but rings are instead estimated from the cells around them.
        """
        return remove_cells(self.rain, self.cells, interpolate=interpolate)

    def format_counts(self) -> str:
        """Return the number of each kind, such as "2 rings, 1 clutter cell"."""
        counts = self.table["kind"].replace("clutter", "clutter cell").value_counts()
        return ", ".join(format_count(count, str(kind)) for kind, count in counts.items()) or "none"

    def create_warning(self) -> MessageLike:
        """Return the message with which a job reports that it has removed these artefacts."""
        largest = self.table.iloc[0]
        return (
            t"Radar artefacts were treated as missing ({self.format_counts()}, up to "
            t"{largest['depth_mm']:.0f} mm at {format_time(largest['time'])}); check the maps from "
            t"`stormgen info --artefacts-out FILE.pdf`, and give {Parameter('restore')} for any real rain."
        )

    def warn(self) -> None:
        """Issue `create_warning` if there are any artefacts."""
        if len(self.cells):
            warnings.warn(StormGenWarning(self.create_warning()), stacklevel=3)

    def __len__(self) -> int:
        return len(self.groups)

    def get_display_parts(self) -> DisplayParts:
        heading = f"Radar artefacts: {self.format_counts() if self.is_screened else 'not screened'}"
        return [heading, self.table] if len(self) else [heading]


def _format_point(lon: float, lat: float) -> str:
    """Return a point without minus signs, since a spreadsheet would take a leading one for a formula."""
    return f"{abs(lon):.4f}{'W' if lon < 0 else 'E'},{abs(lat):.4f}{'S' if lat < 0 else 'N'}"


def _split_by_fields(cells: FlaggedCells, field_names: list[str]) -> list[FlaggedCells]:
    if not len(cells):
        return []
    cells = cells[np.lexsort([cells[name] for name in field_names])]
    return np.split(cells, np.flatnonzero(np.diff([cells[name] for name in field_names]).any(0)) + 1)


def _split_by_distance(cells: FlaggedCells) -> list[FlaggedCells]:
    """Split the cells of one step into artefacts. Cells in touching blocks of a coarser grid are joined."""
    if len(cells) == 1:
        return [cells]
    from scipy import ndimage  # Slow to import, and seldom needed.

    blocks = np.stack([cells["row"], cells["column"]]) // _MAX_JOINED_DISTANCE_CELLS
    blocks -= blocks.min(1, keepdims=True)
    mask = np.zeros(blocks.max(1) + 1, bool)
    mask[*blocks] = True
    labels = ndimage.label(mask, np.ones((3, 3)))[0][*blocks]
    return [cells[labels == label] for label in np.unique(labels)]
