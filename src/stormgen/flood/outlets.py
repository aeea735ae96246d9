"""Outlet structures of a pond. Each discharges freely: there is no tailwater."""

import math
from typing import Annotated, Literal

import numpy as np

from stormgen.errors import StormGenError
from stormgen.runtime.config import Integer, Number, config_dataclass, require_range

_GRAVITY_M_S2 = 9.80665
_SHARP_CREST_COEFFICIENT = 1.84
_V_NOTCH_COEFFICIENT = 1.38

type _Stage = Annotated[Number, require_range(-10_000, 10_000)]
type _Size = Annotated[Number, require_range(0.0001, 100_000)]
# The upper limit rejects a coefficient in US units, which is 1.81 times as large.
type _WeirCoefficient = Annotated[Number, require_range(0.1, 2.5)]


@config_dataclass
class Orifice:
    """An orifice, with Q = C A √(2 g h) for the head h above its centre.

    While the water is below the top of the opening, the discharge grows as the depth to the power 1.5.

    Parameters
    ----------
    invert_m : float
        The stage of the bottom of the opening.
    diameter_m, width_m, height_m, area_m2 : float, optional
        The opening: a diameter, a width and a height, or an area, whose head is measured from `invert_m`.
    coefficient : float
        The discharge coefficient C.
    count : int
        The number of identical openings.

    Examples
    --------
    >>> stormgen.Orifice(invert_m=0, diameter_m=1.2, count=2).compute_discharge(3.0)
    """

    invert_m: _Stage
    diameter_m: _Size | None = None
    width_m: _Size | None = None
    height_m: _Size | None = None
    area_m2: _Size | None = None
    coefficient: Annotated[Number, require_range(0.01, 1)] = 0.6
    count: Annotated[Integer, require_range(1, 1000)] = 1
    kind: Literal["orifice"] = "orifice"

    def __post_init__(self) -> None:
        names = [name for name in ("diameter_m", "width_m", "height_m", "area_m2") if getattr(self, name)]
        if names not in (["diameter_m"], ["width_m", "height_m"], ["area_m2"]):
            raise StormGenError("An orifice requires one of: diameter_m; width_m and height_m; or area_m2.")

    @property
    def opening_m2(self) -> float:
        """The area of one opening."""
        if self.diameter_m:
            return math.pi * self.diameter_m**2 / 4
        return self.area_m2 or (self.width_m or 0) * (self.height_m or 0)

    def compute_discharge(self, stage_m: np.ndarray | float) -> np.ndarray:
        """Return the discharge (m³/s) at `stage_m`."""
        above_invert_m = np.subtract(stage_m, self.invert_m)
        depth_m = np.maximum(above_invert_m, 0)
        height_m = self.diameter_m or self.height_m or 0
        head_m = np.maximum(depth_m, height_m) - height_m / 2
        submerged_fraction = np.minimum(depth_m / height_m, 1) if height_m else 1
        velocity_m_s = self.coefficient * np.sqrt(2 * _GRAVITY_M_S2 * head_m)
        return self.count * self.opening_m2 * velocity_m_s * submerged_fraction**1.5

    def describe(self) -> str:
        """Return the dimensions as a phrase, in SI units."""
        size = f"{self.opening_m2:.3g} m²"
        if self.diameter_m:
            size = f"{self.diameter_m:.3g} m diameter"
        elif self.width_m:
            size = f"{self.width_m:.3g} m by {self.height_m:.3g} m"
        noun = "orifice" if self.count == 1 else f"{self.count} orifices"
        return f"{noun} of {size}, invert at {self.invert_m:g} m"


@config_dataclass
class Weir:
    """A sharp-crested weir, with Q = C L h^1.5, or a V-notch weir, with Q = C tan(θ / 2) h^2.5.

    Parameters
    ----------
    crest_m : float
        The stage of the crest, or of the bottom of the notch.
    length_m, notch_degrees : float, optional
        The crest length L, or the angle θ of a V-notch.
    coefficient : float, optional
        C in m^0.5/s. By default it is 1.84, or 1.38 for a V-notch.

    Examples
    --------
    >>> stormgen.Weir(crest_m=2, length_m=5).compute_discharge(3.0)
    """

    crest_m: _Stage
    length_m: _Size | None = None
    notch_degrees: Annotated[Number, require_range(1, 170)] | None = None
    coefficient: _WeirCoefficient | None = None
    kind: Literal["weir"] = "weir"

    def __post_init__(self) -> None:
        if (self.length_m is None) == (self.notch_degrees is None):
            raise StormGenError("A weir requires one of length_m and notch_degrees.")

    @property
    def invert_m(self) -> float:
        return self.crest_m

    def compute_discharge(self, stage_m: np.ndarray | float) -> np.ndarray:
        """Return the discharge (m³/s) at `stage_m`."""
        above_crest_m = np.subtract(stage_m, self.crest_m)
        head_m = np.maximum(above_crest_m, 0)
        if self.length_m:
            return (self.coefficient or _SHARP_CREST_COEFFICIENT) * self.length_m * head_m**1.5
        side_slope = math.tan(math.radians(self.notch_degrees or 0) / 2)
        return (self.coefficient or _V_NOTCH_COEFFICIENT) * side_slope * head_m**2.5

    def describe(self) -> str:
        """Return the dimensions as a phrase, in SI units."""
        size = f"{self.length_m:.4g} m" if self.length_m else f"{self.notch_degrees:g}° V-notch"
        return f"{size} weir, crest at {self.crest_m:g} m"


@config_dataclass
class Spillway:
    """A broad-crested spillway, with Q = C L h^1.5.

    Parameters
    ----------
    crest_m : float
        The stage of the crest.
    length_m : float
        The crest length L.
    coefficient : float
        C in m^0.5/s.

    Examples
    --------
    >>> stormgen.Spillway(crest_m=3.5, length_m=60).compute_discharge(4.0)
    """

    crest_m: _Stage
    length_m: _Size
    coefficient: _WeirCoefficient = 1.7
    kind: Literal["spillway"] = "spillway"

    @property
    def invert_m(self) -> float:
        return self.crest_m

    def compute_discharge(self, stage_m: np.ndarray | float) -> np.ndarray:
        """Return the discharge (m³/s) at `stage_m`."""
        return Weir(self.crest_m, self.length_m, coefficient=self.coefficient).compute_discharge(stage_m)

    def describe(self) -> str:
        """Return the dimensions as a phrase, in SI units."""
        return f"{self.length_m:.4g} m spillway, crest at {self.crest_m:g} m"


type Outlet = Orifice | Weir | Spillway
OUTLET_CLASSES: dict[str, type[Outlet]] = {"orifice": Orifice, "weir": Weir, "spillway": Spillway}
