"""Parse the text of RainyDay's parameters, from a parameter file or from a catalog's description."""

import ast
import json
from collections.abc import Iterable
from typing import Any

from stormgen.runtime.number_lists import parse_numbers

type Parameters = dict[str, Any]
"""The keys of a RainyDay file, in upper case."""

DISABLED_VALUES = ("false", "none", "0", "", "[]")


def parse_parameters(text: str) -> Parameters:
    """Return the parameters in JSON, a Python dictionary or the older .sst format. Raises ValueError."""
    if not text.lstrip().startswith("{"):
        return _normalize_keys(_parse_sst_lines(text))
    if text.lstrip().startswith("{'"):  # A catalog's description is `str` of the parsed JSON.
        try:
            return _normalize_keys(ast.literal_eval(text.strip()).items())
        except SyntaxError as error:
            raise ValueError(error.msg) from error
    parameters: Parameters = json.loads(text, object_pairs_hook=_normalize_keys)
    return parameters


def _parse_sst_lines(text: str) -> Iterable[tuple[str, str]]:
    """Yield the key and the value of each line, in which whitespace separates them and # starts a comment."""
    for line in text.splitlines():
        fields = line.partition("#")[0].split(maxsplit=1)
        if fields:
            yield fields[0], "".join(fields[1:]).strip()


def _normalize_keys(pairs: Iterable[tuple[str, Any]]) -> Parameters:
    parameters = {}
    for raw_key, value in pairs:
        key = raw_key.strip().upper()
        if key in parameters:
            raise ValueError(f"{key} is given twice")
        parameters[key] = value
    return parameters


def pop_number_list(parameters: Parameters, key: str) -> tuple[int, ...]:
    """Remove `key`, and return its years, months or storm numbers. "all" and "none" both give no numbers."""
    value = parameters.pop(key, "none")
    if str(value).strip().lower() in ("all", *DISABLED_VALUES):
        return ()
    return parse_numbers(key, value, allow_ranges=True)
