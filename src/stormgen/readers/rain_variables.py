"""Select the variables that hold all of a dataset's rain, and add them up."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall.decoding.cf import PACKING_ATTRS, unpack_values
from stormgen.rainfall.decoding.cf_axes import Variables
from stormgen.rainfall.record import Depths
from stormgen.readers.dataset_view import DatasetView, VariableReader

_RAIN_NAME_PATTERN = re.compile(
    r"precip|rain|^(tp|pr|prcp|apcp.*|prec|precrate|prate|pcp|ppt|rr|qpe|prect|prectot(corr)?|mtpr|avg_tprate"
    r"|cp|lsp|prc|precc|precl|acpcp.*|ncpcp.*|prec_acc_n?c)$",
    re.IGNORECASE,
)
_CONVECTIVE = "convective"
_LARGE_SCALE = "large-scale"
_PATTERN_BY_COMPONENT = {
    _CONVECTIVE: r"(?<!non)(?<!non )convective|cumulus|^(cp|prc|precc|rainc|acpcp|cprat|prec acc c)\b",
    _LARGE_SCALE: r"(large|grid) ?scale|stratiform|non ?convective|^(lsp|precl|rainnc|ncpcp|prec acc nc)\b",
}
_FROZEN_PATTERN = re.compile(r"\b(snow\w*|solid|frozen|freezing|graupel|hail)\b")
_LIQUID_PATTERN = re.compile(r"(?<!freezing )\b(rain\w*|liq\w*|water equivalent\)|all|includ\w+)\b")
_STATISTIC_PATTERN = re.compile(r"\b(max|maximum|minimum|anomaly|standard deviation|error|uncertainty)\b")
_VARIABLE = Parameter("variable")


def select_rain_variables(variables: Variables, requested_name: str | None) -> list[str]:
    """Return one variable, or a convective and a large-scale component. "A+B" requests a sum."""
    gridded_names = [name for name, variable in variables.items() if len(variable.dims) >= 2]
    if (
        not requested_name
        and "precipitation" in gridded_names
        and not _get_component(variables, "precipitation")
    ):
        return ["precipitation"]
    if requested_name:
        names = [requested_name] if requested_name in gridded_names else requested_name.split("+")
        for name in names:
            if name not in gridded_names:
                raise _create_choice_error(f"there is no gridded variable {name!r}", gridded_names)
        if len(names) == 1:
            _check_requested_component(variables, names[0], gridded_names)
        return names

    bounds_names = {variable.attrs.get("bounds") for variable in variables.values()}
    candidate_names = [name for name in gridded_names if name not in bounds_names]
    if names := _find_total(variables, candidate_names):
        return names
    matches = _match_rain_names(variables, candidate_names)
    if matches and all(_get_component(variables, name) for name in matches):
        raise StormGenError(
            t"{matches[0]} is only the {_get_component(variables, matches[0])} precipitation, not the total; "
            t"give total precipitation or, to use it alone, {Parameter('variable', matches[0])}."
        )
    raise _create_choice_error("the rain variable is ambiguous", matches or candidate_names)


def warn_of_component(name: str, component: str) -> None:
    message = f"{name} is only the {component} precipitation, so depths may differ from the total."
    warnings.warn(message, StormGenWarning, stacklevel=2)


def _find_total(variables: Variables, names: list[str]) -> list[str]:
    """Return the one total among `names`, or else the one pair of components. Otherwise return nothing."""
    totals = _match_rain_names(variables, [name for name in names if not _get_component(variables, name)])
    if totals:
        return totals if len(totals) == 1 else []
    rain_names = [name for name in names if _match_rain_names(variables, [name])]
    convective, large_scale = (
        [name for name in rain_names if _get_component(variables, name) == component]
        for component in (_CONVECTIVE, _LARGE_SCALE)
    )
    return [*convective, *large_scale] if len(convective) == len(large_scale) == 1 else []


def _check_requested_component(variables: Variables, name: str, gridded_names: list[str]) -> None:
    component = _get_component(variables, name)
    if component is None:
        return
    if total_names := _find_total(variables, gridded_names):
        raise StormGenError(
            t"{name} is only the {component} precipitation; omit {_VARIABLE} to read the total, "
            t"{'+'.join(total_names)}."
        )
    warn_of_component(name, component)


def _get_component(variables: Variables, name: str) -> str | None:
    """Return the part or the statistic of precipitation that a variable holds, or None for the total."""
    attrs = variables[name].attrs
    return _match_component(
        name, *(str(attrs.get(key, "")) for key in ("standard_name", "long_name", "description"))
    )


@lru_cache(maxsize=256)  # Thousands of files usually share their labels.
def _match_component(*labels: str) -> str | None:
    text = re.sub(r"[-_]", " ", "; ".join(labels).lower())
    components = [
        component for component, pattern in _PATTERN_BY_COMPONENT.items() if re.search(pattern, text)
    ]
    name_text = re.sub(r"[-_]", " ", "; ".join(labels[:3]).lower())  # A description may mention any method.
    if statistic := _STATISTIC_PATTERN.search(name_text):
        return f"{statistic[0]} of"
    if _FROZEN_PATTERN.search(name_text) and not _LIQUID_PATTERN.search(name_text):
        return "frozen"
    return components[0] if len(components) == 1 else None


def _match_rain_names(variables: Variables, names: list[str]) -> list[str]:
    """Return the variables that look like rain by `standard_name`, or else by name, or else `long_name`."""

    def match_attribute(key: str) -> list[str]:
        return [name for name in names if _RAIN_NAME_PATTERN.search(str(variables[name].attrs.get(key, "")))]

    return (
        match_attribute("standard_name")
        or [name for name in names if _RAIN_NAME_PATTERN.search(name)]
        or match_attribute("long_name")
    )


def _create_choice_error(cause: str, choices: list[str]) -> StormGenError:
    return StormGenError(t"{cause}; give {_VARIABLE}, from: {', '.join(choices) or 'none in this file'}.")


def sum_variables(dataset: DatasetView, factor_by_name: Mapping[str, float]) -> DatasetView:
    """Return a view in which the first variable holds the unpacked sum of all, each times its factor."""
    first_name = next(iter(factor_by_name))
    first_variable = dataset.variables[first_name]
    terms = []
    for name, factor in factor_by_name.items():
        variable = dataset.variables[name]
        has_same_units = factor != 1 or variable.attrs.get("units") == first_variable.attrs.get("units")
        if variable.dims != first_variable.dims or not has_same_units:
            raise StormGenError(
                f"{first_name} and {name} differ in units or dimensions, so they cannot be added; "
                "give total precipitation."
            )
        terms.append((name, factor, dict(variable.attrs)))
    attrs = {key: value for key, value in first_variable.attrs.items() if key not in PACKING_ATTRS}
    return dataset._replace(
        variables={**dataset.variables, first_name: first_variable._replace(attrs=attrs)},
        read_variable=_SumReader(dataset.read_variable, terms),
    )


@dataclass(frozen=True)
class _SumReader:
    """A `VariableReader` whose first term's name stands for the sum. A term is (name, factor, attributes)."""

    read_variable: VariableReader
    terms: Sequence[tuple[str, float, Mapping[str, Any]]]

    def __call__(self, requested_name: str, index: tuple[Any, ...]) -> Depths:
        if requested_name != self.terms[0][0]:
            return self.read_variable(requested_name, index)
        values = [
            factor * unpack_values(np.asanyarray(self.read_variable(name, index)), attrs)
            for name, factor, attrs in self.terms
        ]
        return np.sum(values, 0)
