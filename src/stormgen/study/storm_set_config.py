"""The schema of a study file's [[storm_sets]] tables."""

from dataclasses import fields
from typing import Annotated, Literal

from pydantic import BeforeValidator

from stormgen.errors import StormGenError
from stormgen.frequency.settings import MAX_DURATION_HOURS, MAX_SEED
from stormgen.rainfall.record import parse_time
from stormgen.runtime.config import (
    Boolean,
    Integer,
    ListOf,
    Number,
    NumberList,
    RelativePath,
    config_dataclass,
    require_range,
)

type DurationHours = Annotated[Integer, require_range(1, MAX_DURATION_HOURS)]
type Text = Annotated[str, BeforeValidator(str)]
"""Text that may be written as a number, such as a quartile."""
type Seed = Annotated[Integer, require_range(0, MAX_SEED)]

READER_KEYS = ("variable", "units", "crs", "stamp")
DESIGN_KEYS = ("pattern", "step_minutes", "temporal", "quartile", "percent", "warming_c", "depth_mm")
"""The keys with which a design set overrides [design]."""
_DEPTH_KEYS = ("hours", "basin_depth_mm", "at_design_depth")
_OBSERVED_KEYS = ("files", *READER_KEYS, "start", "end", *_DEPTH_KEYS, "max_factor", "restore")
_KEYS_BY_ORIGIN = {
    "design": (*DESIGN_KEYS, "all_curves", "hours", "return_period_years"),
    "observed": _OBSERVED_KEYS,
    "transposed": (*_OBSERVED_KEYS, "placement", "members", "rotate", "domain", "seed"),
    "generated": (*_DEPTH_KEYS, "members", "model", "size", "seed"),
    None: ("file", "restore"),
}


@config_dataclass
class NamedSetConfig:
    """A named storm set, which is routed through every alternative.

    Unless a design set is listed, [design] itself is one. A key that does not apply to `origin` is refused.

    Parameters
    ----------
    name : str
        The set's name in the report.
    origin : str, optional
        "design", "observed", "transposed" or "generated". Omit it for `file`.
    file : path, optional
        An existing storm set.
    files, variable, units, crs, stamp : optional
        Observed and transposed: the rain, as in [rain], which is the default.
    start, end : str, optional
        Observed and transposed: the period of the storm. Rain before `start` is not antecedent rain.
    hours : int, optional
        The duration to which the depth applies.
    basin_depth_mm, at_design_depth : optional
        The basin depth of every storm, or true for that of [design]. Generated storms need one of them.
    max_factor : float, optional
        Observed and transposed: the largest scale factor, 4 by default.
    placement, rotate, domain : optional
        Transposed: as for the options of `transpose`.
    restore : list of str, optional
        Observed, transposed, or a record as `file`: radar artefacts to accept as real rain. For the rain of
        [rain], the default is that of [frequency].
    members, seed : int, optional
        Transposed and generated: the number of members, 50 by default if generated, and the random seed.
    model, size : optional
        Generated: the model file, and the cells along a side of the grid, 128 by default.
    depth_mm, pattern, step_minutes, temporal, quartile, percent, warming_c : optional
        Design: values that override those of [design].
    return_period_years : float, optional
        Design: the return period, instead of the study's.
    all_curves : bool, optional
        Design: whether to use every curve of `temporal`.
    """

    name: str
    origin: Literal["design", "observed", "transposed", "generated"] | None = None
    file: RelativePath | None = None
    files: ListOf[RelativePath] | None = None
    variable: str | None = None
    units: str | None = None
    crs: str | None = None
    stamp: str | None = None
    start: str | None = None
    end: str | None = None
    hours: DurationHours | None = None
    basin_depth_mm: Number | None = None
    at_design_depth: Boolean | None = None
    max_factor: Number | None = None
    placement: Literal["maximum", "random"] | None = None
    members: Integer | None = None
    rotate: NumberList[Number] | None = None
    restore: ListOf[str] | None = None
    domain: RelativePath | None = None
    model: RelativePath | None = None
    size: Annotated[Integer, require_range(16, 512)] | None = None
    seed: Seed | None = None
    return_period_years: Number | None = None
    depth_mm: Number | None = None
    pattern: str | None = None
    step_minutes: Integer | None = None
    temporal: RelativePath | None = None
    quartile: Text | None = None
    percent: Number | None = None
    all_curves: Boolean | None = None
    warming_c: Number | None = None

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise StormGenError("name in [[storm_sets]] is empty; give each storm set a name.")
        if self.origin is None and self.file is None:
            raise StormGenError(f"{self.label} has no origin; add origin, or file for an existing storm set.")
        valid_keys = _KEYS_BY_ORIGIN[self.origin]
        for item in fields(self):
            if item.name not in {"name", "origin", *valid_keys} and getattr(self, item.name) is not None:
                kind = f'origin = "{self.origin}"' if self.origin else "an existing file"
                raise StormGenError(
                    f"{item.name} in {self.label} has no effect with {kind}; use {', '.join(valid_keys)}."
                )
        if self.at_design_depth and (self.basin_depth_mm is not None or self.hours):
            raise StormGenError(
                f"at_design_depth sets basin_depth_mm and hours in {self.label}; remove it or those keys."
            )
        if self.origin == "observed" and not self.has_target_depth and (self.hours or self.max_factor):
            raise StormGenError(
                f"hours and max_factor in {self.label} apply only to scaling; use start and end instead."
            )
        if self.origin == "generated" and not self.has_target_depth:
            raise StormGenError(f"{self.label} has no depth; add basin_depth_mm, or at_design_depth = true.")
        for key in ("start", "end"):
            if getattr(self, key) is not None:
                parse_time(getattr(self, key), f"{key} in {self.label}")

    @property
    def label(self) -> str:
        return f"the storm set {self.name!r}"

    @property
    def has_target_depth(self) -> bool:
        return self.basin_depth_mm is not None or bool(self.at_design_depth)

    @property
    def reads_rain(self) -> bool:
        return self.origin in ("observed", "transposed")
