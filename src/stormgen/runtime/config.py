"""Validated configuration objects, and the TOML files that hold them.

A configuration class is a frozen pydantic dataclass, declared with `config_dataclass`. Invalid values raise
a one-line `StormGenError` that names the constructor parameter or, in `validate_table`, the TOML key.
"""

import dataclasses
import math
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, dataclass_transform, get_args, get_type_hints

import numpy as np
import pydantic.dataclasses
import tomli_w
from pydantic import AfterValidator, BeforeValidator, ConfigDict, PlainValidator, TypeAdapter, ValidationError

from stormgen.errors import Parameter, StormGenError
from stormgen.runtime.number_lists import parse_numbers

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

type Location = tuple[str | int, ...]
"""The keys and list indices that lead from the top level of a TOML file to a table or value."""

_MAX_LISTED_KEYS = 40
_UNKNOWN_KEY_ERROR = "unexpected_keyword_argument"
_PYDANTIC_CONFIG = ConfigDict(extra="forbid")
_EXPECTED_BY_ERROR_TYPE = {
    "string_type": "text in quotes",
    "dataclass_type": "a table: a heading, with its keys on the lines below",
    "dict_type": "a table: a heading, with its keys on the lines below",
    "list_type": "a list, or tables headed with double brackets",
    "tuple_type": "a list, or tables headed with double brackets",
}


# Each validator raises ValueError with the phrase that follows "expected" in the final message.


def _validate_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError("a number")
    if not isinstance(value, int) and not math.isfinite(value):
        raise ValueError("a finite number")
    # An int is not converted to float, so that it is written to CSV and JSON as it was supplied.
    return value.item() if isinstance(value, np.generic) else value  # type: ignore[return-value]


def _validate_integer(value: Any) -> int:
    try:
        number = _validate_number(value)
    except ValueError:
        raise ValueError("a whole number") from None
    if number != int(number):
        raise ValueError("a whole number")
    return int(number)


def _validate_boolean(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError("true or false")
    return bool(value)


def _validate_path(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a path in quotes")
    # In a TOML basic string, the backslashes of "C:\rain\new" become control characters.
    if not value.replace("\xa0", " ").isprintable():
        raise ValueError("a path with forward slashes, since a backslash in double quotes is an escape")
    return value.replace("\\", "/")


def _convert_to_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return (value,)
    return tuple(value)


def _convert_to_numbers(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, str):
        return _convert_to_tuple(value)
    try:
        return parse_numbers("value", value, allow_ranges=True)
    except StormGenError:
        raise ValueError("numbers or ascending ranges, separated by commas") from None


type Number = Annotated[float, PlainValidator(_validate_number)]
"""A finite int or float. Booleans and numeric strings are rejected."""

type Integer = Annotated[int, PlainValidator(_validate_integer)]
"""An int, or a float with no fractional part."""

type Boolean = Annotated[bool, PlainValidator(_validate_boolean)]

type RelativePath = Annotated[str, PlainValidator(_validate_path)]
"""A path with forward slashes. Unless absolute, it is relative to the directory of the TOML file."""

type ListOf[T] = Annotated[Sequence[T], BeforeValidator(_convert_to_tuple)]
"""One value or an iterable of values, stored as a tuple."""

type NumberList[T] = Annotated[Sequence[T], BeforeValidator(_convert_to_numbers)]
"""A `ListOf` numbers that also accepts text such as "6, 24" or "2003-2020"."""


def require_range(minimum: float, maximum: float) -> AfterValidator:
    """Return a constraint for `Annotated` that accepts `minimum <= value <= maximum`."""

    def validate_range(value: float) -> float:
        if not minimum <= value <= maximum:
            raise ValueError(f"a value from {minimum:,} to {maximum:,}")
        return value

    return AfterValidator(validate_range)


def require_minimum(minimum: float) -> AfterValidator:
    """Return a constraint for `Annotated` that accepts `value >= minimum`."""

    def validate_minimum(value: float) -> float:
        if value < minimum:
            raise ValueError(f"{minimum:,} or more")
        return value

    return AfterValidator(validate_minimum)


def require_above(limit: float) -> AfterValidator:
    """Return a constraint for `Annotated` that accepts `value > limit`."""

    def validate_above(value: float) -> float:
        if value <= limit:
            raise ValueError(f"more than {limit:,}")
        return value

    return AfterValidator(validate_above)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def config_dataclass[T](cls: type[T]) -> type[T]:
    """Declare a frozen dataclass whose fields pydantic validates against their annotations.

    `dataclasses.replace`, `asdict` and `fields` work as usual, and `replace` validates again. Rules that
    span several fields belong in `__post_init__`, which runs last and raises `StormGenError` itself.
    """
    config_class: Any = pydantic.dataclasses.dataclass(cls, frozen=True, config=_PYDANTIC_CONFIG)
    # The schema must be built by now: with `defer_build`, pydantic would later replace the wrapper below.
    validating_init = config_class.__init__

    @wraps(validating_init)
    def initialize(self: T, *args: Any, **kwargs: Any) -> None:
        try:
            validating_init(self, *args, **kwargs)
        except ValidationError as error:
            raise _convert_argument_error(config_class, error.errors()[0]) from None

    config_class.__init__ = initialize
    return config_class


def validate_table[T](config_class: type[T], table: Any, location: Location = ()) -> T:
    """Return `table`, the parsed TOML at `location`, as an instance of `config_class`.

    Raises StormGenError naming the first invalid key and its table. The caller adds the file's name.
    """
    try:
        return TypeAdapter(config_class).validate_python(table)
    except ValidationError as error:
        raise _convert_table_error(config_class, error.errors(), location) from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse `text`, the content of the file `path`."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise StormGenError(
            f"{path} is not valid TOML ({error}); quote text, and write paths with forward slashes."
        ) from error


def format_toml(table: Mapping[str, Any]) -> str:
    """Return `table` as TOML. NumPy values are converted, and keys whose value is None are omitted."""
    return tomli_w.dumps(_convert_to_toml_types(table))


def check_known_keys(keys: Iterable[str], known_keys: Collection[str], table_name: str) -> None:
    """Raise StormGenError if any of `keys` is not in `known_keys`, and suggest the closest matches."""
    unknown_keys = [key for key in keys if key not in known_keys]
    if unknown_keys:
        raise _create_unknown_keys_error(unknown_keys, known_keys, table_name)


def format_table_name(location: Location) -> str:
    """Return a table's name for a message: "[flood.runoff]", "[[ponds]] number 2" or "the top level"."""
    if not location:
        return "the top level of the file"
    dotted_name = ".".join(key for key in location if isinstance(key, str))
    if isinstance(location[-1], int):
        return f"[[{dotted_name}]] number {location[-1] + 1}"
    return f"[{dotted_name}]"


def _convert_to_toml_types(value: Any) -> Any:
    match value:
        case Mapping():
            return {key: _convert_to_toml_types(item) for key, item in value.items() if item is not None}
        case np.ndarray() | np.generic():
            return value.tolist()
        case list() | tuple():
            return [_convert_to_toml_types(item) for item in value]
    return value


def _convert_argument_error(config_class: type, details: ErrorDetails) -> Exception:
    """Convert pydantic's error for a constructor call. A malformed call is a TypeError, as for any class."""
    name = details["loc"][0]
    if details["type"] in {_UNKNOWN_KEY_ERROR, "unexpected_positional_argument", "missing"}:
        return TypeError(f"{config_class.__name__}() argument {name!r}: {details['msg'].lower()}")
    if isinstance(name, int):  # The value was passed by position.
        name = dataclasses.fields(config_class)[name].name
    return StormGenError(t"{Parameter(name)} {_describe_invalid_value(details)}")


def _convert_table_error(config_class: type, errors: list[ErrorDetails], location: Location) -> StormGenError:
    # Unknown keys are reported first, because a misspelt key also causes a missing-key error.
    unknown_locations = [details["loc"] for details in errors if details["type"] == _UNKNOWN_KEY_ERROR]
    if unknown_locations:
        table_location = unknown_locations[0][:-1]
        unknown_keys = [str(path[-1]) for path in unknown_locations if path[:-1] == table_location]
        table_class = _find_table_class(config_class, table_location)
        known_keys = [field.name for field in dataclasses.fields(table_class)]
        return _create_unknown_keys_error(
            unknown_keys, known_keys, format_table_name(location + table_location)
        )

    details = errors[0]
    key_location = location + details["loc"]
    while key_location and isinstance(key_location[-1], int):  # A list item is reported by its list's key.
        key_location = key_location[:-1]
    if not key_location:
        return StormGenError(f"the file {_describe_invalid_value(details)}")
    key = key_location[-1]
    table_location = key_location[:-1]
    key_name = f"{key} in {format_table_name(table_location)}" if table_location else key
    if details["type"] != "missing":
        return StormGenError(f"{key_name} {_describe_invalid_value(details)}")
    parent_class = _find_table_class(config_class, details["loc"][:-1])
    if _find_dataclass(get_type_hints(parent_class)[str(key)]):
        return StormGenError(f"required table {format_table_name(key_location)} is missing; add it.")
    return StormGenError(f"required key {key_name} is missing; add it.")


def _describe_invalid_value(details: ErrorDetails) -> str:
    context = details.get("ctx", {})
    value = details["input"]
    value_text = repr(value.item() if isinstance(value, np.generic) else value)
    match details["type"]:
        case "value_error":
            expected = context["error"]
        case "literal_error":
            expected = context["expected"]
        case error_type if error_type in _EXPECTED_BY_ERROR_TYPE:
            expected = _EXPECTED_BY_ERROR_TYPE[error_type]
        case _:
            return f"is {value_text}; {details['msg'].lower()}."
    return f"is {value_text}; expected {expected}."


def _find_table_class(config_class: type, location: Location) -> type:
    """Return the class of the nested table at `location`. List indices and mapping keys are skipped."""
    for key in location:
        annotation = get_type_hints(config_class).get(str(key))
        config_class = _find_dataclass(annotation) or config_class
    return config_class


def _find_dataclass(annotation: Any) -> type | None:
    """Return the dataclass in an annotation such as `Pond`, `Pond | None` or `list[Pond]`, if any."""
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return annotation
    return next(filter(None, map(_find_dataclass, get_args(annotation))), None)


def _create_unknown_keys_error(
    unknown_keys: Sequence[str], known_keys: Collection[str], table_name: str
) -> StormGenError:
    listed_keys = unknown_keys[:_MAX_LISTED_KEYS]
    close_matches = [match for key in listed_keys for match in get_close_matches(key, known_keys, 1)]
    suggestions = close_matches or sorted(known_keys)[:_MAX_LISTED_KEYS]
    verb = "is" if len(unknown_keys) == 1 else "are"
    return StormGenError(
        f"{', '.join(map(repr, listed_keys))} {verb} unknown in {table_name}; use {', '.join(suggestions)}."
    )
