"""A level-pool pond: its storage table, outlet structures and location in the network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from stormgen.errors import StormGenError
from stormgen.flood.elements import check_range
from stormgen.flood.outlets import OUTLET_CLASSES, Outlet

_ORIFICE_TABLE_ROWS = 21
_ROWS_PER_OUTLET = 41
_ROWS_PER_CONTOUR_INTERVAL = 10

type Column = np.ndarray | Sequence[float]


class Rating(NamedTuple):
    """A table of storage, total discharge and stage. The stage is NaN for a pond that has none."""

    storage_m3: np.ndarray
    discharge_m3s: np.ndarray
    stage_m: np.ndarray


@dataclass(frozen=True, eq=False)
class Pond:
    """A level-pool pond, defined by a storage table and by tabulated discharges, outlet structures or both.

    The table's last row is the embankment crest. Above it the pond is overtopped, and passes all inflow.

    Parameters
    ----------
    name : str
        A name that is unique among the model's ponds.
    storage_m3, discharge_m3s, stage_m : sequence of float
        The columns of the table, in increasing order. `discharge_m3s` may be omitted if there are `outlets`,
        and `stage_m` if there are none.
    at : str
        The sub-basin, reach or junction at whose downstream end the pond lies, or "" for the model's outlet.
    local : bool
        Whether the pond receives only that sub-basin's own runoff, and not the flow from upstream.
    existing : bool
        Whether the pond exists without the project. All other ponds make up the project.
    bypass_m3s : float
        The flow that bypasses an off-line pond. Only the excess enters it.
    outlets : sequence of Orifice, Weir or Spillway
        The outlet structures, whose discharges are added to `discharge_m3s`.
    min_freeboard_m : float
        The required freeboard. A storm that leaves less causes a warning.
    initial_storage_m3 : float, optional
        The storage at the start of the rain. By default the outflow equals the inflow, so any storage below
        the lowest outlet is full.

    Examples
    --------
    >>> outlets = [stormgen.Orifice(0, diameter_m=1.2), stormgen.Spillway(3, length_m=40)]
    >>> pond = stormgen.Pond("North", storage_m3=[0, 4e5], stage_m=[0, 4], outlets=outlets)
    >>> larger_pond = pond.resize(6e5)
    """

    name: str
    storage_m3: np.ndarray
    discharge_m3s: np.ndarray | None = None
    stage_m: np.ndarray | None = None
    at: str = ""
    local: bool = False
    existing: bool = False
    bypass_m3s: float = 0.0
    outlets: Sequence[Outlet] = ()
    min_freeboard_m: float = 0.0
    initial_storage_m3: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "outlets", tuple(self.outlets))
        check_range(f"Pond {self.name}: bypass_m3s", self.bypass_m3s, 0, 1e6)
        check_range(f"Pond {self.name}: min_freeboard_m", self.min_freeboard_m, 0, 100)
        self._convert_column("storage_m3", is_strictly_increasing=True)
        if self.discharge_m3s is not None:
            self._convert_column("discharge_m3s", is_strictly_increasing=False)
        elif not self.outlets:
            raise StormGenError(f"Pond {self.name} has no outflow; set discharge_m3s or outlets.")
        if self.stage_m is not None:
            self._convert_column("stage_m", is_strictly_increasing=True)
            self._check_outlets(self.stage_m[-1])
        elif self.outlets or self.min_freeboard_m:
            raise StormGenError(f"Pond {self.name}: outlets and min_freeboard_m require stage_m; add it.")
        if self.rating.discharge_m3s[0] != 0 or self.storage_m3[0] < 0:
            raise StormGenError(
                f"Pond {self.name}: the table's first row must have zero discharge and non-negative storage; "
                "add a row at the outlet's invert."
            )
        if self.initial_storage_m3 is not None:
            name = f"Pond {self.name}: initial_storage_m3"
            check_range(name, self.initial_storage_m3, self.storage_m3[0], self.storage_m3[-1])

    def _convert_column(self, name: str, *, is_strictly_increasing: bool) -> None:
        """Validate a column of the table, and store it as a float array."""
        column = np.array(getattr(self, name), float, ndmin=1)
        increments = np.diff(column)
        is_increasing = (increments > 0 if is_strictly_increasing else increments >= 0).all()
        if not (2 <= len(column) == np.size(self.storage_m3) and is_increasing and np.isfinite(column).all()):
            raise StormGenError(
                f"Pond {self.name}: {name} must have two or more increasing numbers, one for each row."
            )
        object.__setattr__(self, name, column)

    def _check_outlets(self, crest_m: float) -> None:
        for outlet in self.outlets:
            if not isinstance(outlet, tuple(OUTLET_CLASSES.values())):
                raise StormGenError(f"Pond {self.name}: {outlet!r} is not an Orifice, Weir or Spillway.")
            if outlet.invert_m >= crest_m:
                raise StormGenError(
                    f"Pond {self.name}: the {outlet.kind} at {outlet.invert_m:g} m is not below the table's "
                    f"last stage, {crest_m:g} m; lower it, or extend the table to the embankment crest."
                )

    @cached_property
    def rating(self) -> Rating:
        """The table that is routed: with the outlets' discharges added, and enough rows to resolve them."""
        discharge_m3s = np.zeros(len(self.storage_m3)) if self.discharge_m3s is None else self.discharge_m3s
        if self.stage_m is None:
            return Rating(self.storage_m3, discharge_m3s, np.full(len(discharge_m3s), np.nan))
        if not self.outlets:
            return Rating(self.storage_m3, discharge_m3s, self.stage_m)
        # The rows are closest just above each invert, where the discharge is most nonlinear.
        inverts_m = np.array([[outlet.invert_m] for outlet in self.outlets]).clip(self.stage_m[0])
        added_m = inverts_m + (self.stage_m[-1] - inverts_m) * np.linspace(0, 1, _ROWS_PER_OUTLET)[:-1] ** 2
        stage_m = np.union1d(self.stage_m, added_m)
        outlet_m3s = np.sum([outlet.compute_discharge(stage_m) for outlet in self.outlets], axis=0)
        outlet_m3s[0] = 0  # An outlet below the floor releases nothing from an empty pond.
        return Rating(
            np.interp(stage_m, self.stage_m, self.storage_m3),
            np.interp(stage_m, self.stage_m, discharge_m3s) + outlet_m3s,
            stage_m,
        )

    @classmethod
    def from_orifice(cls, name: str, volume_m3: float, outlet_m3s: float, **options: Any) -> Self:
        """Create a pond with vertical walls and a floor orifice that discharges `outlet_m3s` when full."""
        check_range(f"Pond {name}: volume_m3", volume_m3, 1e-3, 1e12)
        check_range(f"Pond {name}: outlet_m3s", outlet_m3s, 0, 1e6)
        # Orifice discharge is proportional to the square root of the depth, and so of the storage.
        discharge_fractions = np.linspace(0, 1, _ORIFICE_TABLE_ROWS)
        return cls(name, volume_m3 * discharge_fractions**2, outlet_m3s * discharge_fractions, **options)

    @classmethod
    def from_areas(
        cls, name: str, stage_m: Column, area_m2: Column, discharge_m3s: Column | None = None, **options: Any
    ) -> Self:
        """Create a pond from its water surface area at each stage. Between stages it is a conic frustum."""
        row_count = len(stage_m)
        row_counts = {len(area_m2), row_count if discharge_m3s is None else len(discharge_m3s)}
        if row_count < 2 or row_counts != {row_count} or (np.diff(stage_m) <= 0).any() or min(area_m2) < 0:
            raise StormGenError(
                f"Pond {name} requires two or more increasing stages, and a non-negative area for each."
            )
        rows = np.linspace(0, row_count - 1, (row_count - 1) * _ROWS_PER_CONTOUR_INTERVAL + 1)

        def refine_column(column: Column) -> np.ndarray:
            return np.interp(rows, np.arange(row_count), column)

        storage_m3 = compute_conic_storage(refine_column(stage_m), refine_column(np.sqrt(area_m2)) ** 2)
        refined_m3s = None if discharge_m3s is None else refine_column(discharge_m3s)
        return cls(name, storage_m3, refined_m3s, refine_column(stage_m), **options)

    def resize(self, volume_m3: float) -> Self:
        """Return the pond with its plan area scaled to hold `volume_m3`, and the same stages and outlets."""
        check_range(f"Pond {self.name}: volume_m3", volume_m3, 1e-3, 1e12)
        capacity_m3 = self.storage_m3[-1]
        initial_m3 = self.initial_storage_m3 and self.initial_storage_m3 / capacity_m3 * volume_m3
        return replace(
            self, storage_m3=self.storage_m3 / capacity_m3 * volume_m3, initial_storage_m3=initial_m3
        )


def compute_conic_storage(stage_m: np.ndarray, area_m2: np.ndarray) -> np.ndarray:
    """Return the storage (m³) below each stage, as a sum of conic frustums."""
    lower_area_m2 = area_m2[:-1]
    upper_area_m2 = area_m2[1:]
    mean_area_m2 = (lower_area_m2 + upper_area_m2 + np.sqrt(lower_area_m2 * upper_area_m2)) / 3
    return np.append(0, np.cumsum(mean_area_m2 * np.diff(stage_m)))
