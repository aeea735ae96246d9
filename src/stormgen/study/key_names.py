"""Spell the parameters in library errors and warnings as the keys of a study file."""

import json
import re
from dataclasses import fields
from string.templatelib import Interpolation, Template

from stormgen.errors import Message, MessageLike, Parameter
from stormgen.study import config

_CONFIG_BY_TABLE: dict[str, type] = {
    "rain": config.RainConfig,
    "satellite": config.SatelliteConfig,
    "frequency": config.FrequencyConfig,
    "storms": config.StormsConfig,
    "[storm_sets]": config.NamedSetConfig,
    "design": config.DesignConfig,
    "flood": config.FloodConfig,
    "export": config.ExportConfig,
}
_FLOOD_TABLES = ("flood", "storms", "rain")
# Several tables have a key such as `hours` or `cell_km`, so each step lists the tables that configure it, in
# order of precedence. The record is opened lazily, which is why [rain] applies to most steps.
_TABLES_BY_STEP = {
    "record": ("rain",),
    "checks": ("rain", "frequency"),
    "corrected": ("satellite", "rain"),
    "downscaled": ("satellite", "rain"),
    "frequency": ("frequency", "rain"),
    "scenarios": ("frequency", "rain"),
    "storms": ("storms", "frequency", "rain"),
    "storms.": ("[storm_sets]", "design", "flood"),
    "design": ("design", "storms", "flood"),
    "flood": _FLOOD_TABLES,
    "observed": _FLOOD_TABLES,
    "storage": _FLOOD_TABLES,
    "summary": ("design", "flood"),
    "gauge": ("flood",),
    "selection": ("flood",),
    "export": ("export", "flood", "rain"),
    "own": ("flood",),
}
_TABLES_BEFORE_STEPS = ("frequency", "export")
# (table, library parameter) -> key, where the two names differ.
_KEY_ALIASES = {
    ("flood", "tail_h"): "tail_hours",
    ("flood", "count"): "select",
    ("[storm_sets]", "rotation_degrees"): "rotate",
    ("[storm_sets]", "shape"): "size",
    ("[storm_sets]", "years"): "return_period_years",
}
_TOP_LEVEL_KEYS = {"seed": "seed", "years": "return_period_years"}


def substitute_study_keys(message: MessageLike, step_name: str | None = None) -> Message:
    """Replace each parameter in `message` that has a study key with that key and its table.

    Parameters with no key, such as `out`, are left for the calling interface to spell. `step_name` is None
    for a message about the study file itself.
    """
    tables = _TABLES_BEFORE_STEPS if step_name is None else _get_step_tables(step_name)
    parts = [
        part if isinstance(part, str) else Interpolation(_format_key(part, tables) or part)
        for part in Message(message).parts
    ]
    return Message(Template(*parts))


def _get_step_tables(step_name: str) -> tuple[str, ...]:
    is_named_set = step_name.startswith("storms.")
    return _TABLES_BY_STEP["storms." if is_named_set else re.split(r"[-.]", step_name)[0]]


def _format_key(parameter: Parameter, tables: tuple[str, ...]) -> str | None:
    assignment = "" if parameter.value is None else f" = {json.dumps(parameter.value, default=str)}"
    for table in tables:
        key = _KEY_ALIASES.get((table, parameter.name), parameter.name)
        if any(key == field.name for field in fields(_CONFIG_BY_TABLE[table])):
            return f"`{key}{assignment}` in [{table}]"
    if parameter.name in _TOP_LEVEL_KEYS:
        return f"`{_TOP_LEVEL_KEYS[parameter.name]}{assignment}`"
    return None
