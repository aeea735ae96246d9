"""The six storm controls and their tolerances."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from string.templatelib import Template

from stormgen.errors import Parameter, StormGenError

MAX_HOURLY_DEPTH_MM = 500.0  # Above any hourly depth ever measured at a gauge.


@dataclass(frozen=True)
class Controls:
    """Descriptors requested of a continuation, over the whole grid. None leaves a descriptor to the model."""

    depth_mm: float | None = None
    peak_mm_h: float | None = None
    span_h: float | None = None
    active_h: float | None = None
    wet_mean_mm_h: float | None = None
    wet_fraction: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.requested.items():
            subject = t"{Parameter(name)} is {value:g}"
            if not 0 < value < math.inf:
                raise StormGenError(t"{subject}; give a number above zero, or omit it.")
            if name in ("span_h", "active_h") and value != round(value):
                raise StormGenError(t"{subject}; expected a whole number of hours.")
            if name in ("peak_mm_h", "wet_mean_mm_h") and value > MAX_HOURLY_DEPTH_MM:
                raise StormGenError(
                    t"{subject} mm/h, more than has ever been measured; give at most {MAX_HOURLY_DEPTH_MM:g}."
                )
        if self.wet_fraction is not None and self.wet_fraction > 1:
            raise StormGenError(
                t"{Parameter('wet_fraction')} is {self.wet_fraction:g}; "
                t"expected a fraction up to 1, not a percentage."
            )

    @property
    def requested(self) -> dict[str, float]:
        """The controls that are set, by descriptor name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def find_unmet(self, descriptors: Mapping[str, float]) -> list[str]:
        """Return the names of the controls that a storm with these `descriptors` does not meet."""
        return [
            name
            for name, requested in self.requested.items()
            if not _is_within_tolerance(name, requested, descriptors[name])
        ]

    def format_parameters(self) -> Template:
        """Return the requested controls and their values, for use in a message."""
        template = t""
        for index, (name, value) in enumerate(self.requested.items()):
            separator = ", " if index > 0 else ""
            displayed_value = int(value) if value == int(value) else float(f"{value:g}")
            template += t"{separator}{Parameter(name, displayed_value)}"
        return template


def _is_within_tolerance(name: str, requested: float, actual: float) -> bool:
    match name:
        case "peak_mm_h":
            return 0.8 * requested <= actual <= requested
        case "depth_mm":
            return abs(actual - requested) <= 0.01 * requested
        case "span_h":
            return abs(actual - requested) <= 1
        case _:
            return abs(actual - requested) <= 0.1 * requested
