"""Parse lists of numbers from command options and configuration files."""

import re
from typing import Any

from stormgen.errors import Parameter, StormGenError


def parse_numbers(parameter_name: str, value: object, *, allow_ranges: bool = False) -> tuple[Any, ...]:
    """Return the numbers in a value such as 24, "6,24" or "6 24", or in a list of such values.

    None gives an empty tuple. Whole numbers are returned as int, and others as float. With `allow_ranges`,
    "2003-2020" expands to every integer from the first to the last. `parameter_name` is for the message.
    """
    if value is None:
        return ()
    items = value if isinstance(value, list | tuple) else [value]
    text = ",".join(map(str, items))
    numbers: list[float] = []
    for token in text.replace(",", " ").split():
        range_match = re.fullmatch(r"(\d{1,4})-(\d{1,4})", token) if allow_ranges else None
        if range_match and int(range_match[1]) <= int(range_match[2]):
            numbers.extend(range(int(range_match[1]), int(range_match[2]) + 1))
            continue
        try:
            number = float(token)
        except ValueError:
            expected = "numbers or ascending ranges" if allow_ranges else "numbers"
            raise StormGenError(
                t"{Parameter(parameter_name, text)} is not a list of {expected}; separate them with commas."
            ) from None
        numbers.append(int(number) if number.is_integer() else number)
    return tuple(numbers)
