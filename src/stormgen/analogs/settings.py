"""The definitions of a storm and of its analogs."""

from typing import Annotated

from stormgen.errors import Parameter, StormGenError
from stormgen.runtime.config import Integer, Number, NumberList, config_dataclass, require_range

DRY_HOURS_BEFORE_ONSET = 6
OPENING_HOURS = 6
STORM_HOURS = 24
CLUSTER_HOURS = 48
MAIN_THRESHOLDS_MM = (25.4, 50.8)
MAX_THRESHOLD_COUNT = 20


@config_dataclass
class AnalogSettings:
    """Settings for `find_analogs`.

    The thresholds, the number of analogs and the ratios are the paper's. It does not specify the others.

    Parameters
    ----------
    thresholds_mm : sequence of float
        Up to 20 depths of 24-hour rain, in mm. They are stored in ascending order, without duplicates.
    analogs : int
        The number of analogs to retrieve for each storm.
    ratio_low, ratio_high : float
        The allowed range of an analog's depth in its first six hours, as a multiple of the storm's.
    warp_hours : int
        The largest time shift between matched hours in dynamic time warping.
    group_limit : int
        The maximum number of analogs from any 48 hours of source weather.
    apart_widths : float
        The minimum distance between two analogs from the same hours, in basin widths.
    onset_mm : float
        The hourly basin depth that starts a storm, after six hours with less.
    least_opening_mm : float
        The minimum depth in a storm's first six hours for it to be scored.
    candidates : int
        The approximate number of transposed storms, and of generated storms, to search. Zero disables
        transposition.
    seed : int
        The random seed for transposition and for the bootstrap.

    Raises
    ------
    StormGenError
        If a value is out of range.

    Examples
    --------
    >>> settings = stormgen.AnalogSettings(thresholds_mm=[25.4, 50.8], analogs=30)
    >>> result = stormgen.find_analogs("catalog", "basin.shp", settings=settings)
    """

    thresholds_mm: NumberList[Number] = (0.254, 6.35, 12.7, 25.4, 50.8, 76.2, 101.6)
    analogs: Annotated[Integer, require_range(1, 1000)] = 50
    ratio_low: Annotated[Number, require_range(0.01, 1)] = 0.3
    ratio_high: Annotated[Number, require_range(1, 100)] = 3.0
    warp_hours: Annotated[Integer, require_range(0, OPENING_HOURS - 1)] = 1
    group_limit: Annotated[Integer, require_range(1, 1000)] = 5
    apart_widths: Annotated[Number, require_range(0, 100)] = 1.0
    onset_mm: Annotated[Number, require_range(0.001, 100)] = 0.1
    least_opening_mm: Annotated[Number, require_range(0, 1000)] = 1.0
    candidates: Annotated[Integer, require_range(0, 100_000)] = 10_000
    seed: Annotated[Integer, require_range(0, 2**63 - 1)] = 0

    def __post_init__(self) -> None:
        thresholds_mm = tuple(sorted({float(threshold) for threshold in self.thresholds_mm}))
        if not (0 < len(thresholds_mm) <= MAX_THRESHOLD_COUNT and thresholds_mm[0] > 0):
            raise StormGenError(
                t"{Parameter('thresholds_mm')} needs 1 to {MAX_THRESHOLD_COUNT} positive depths in mm."
            )
        object.__setattr__(self, "thresholds_mm", thresholds_mm)
