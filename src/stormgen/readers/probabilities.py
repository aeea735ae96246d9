"""The `info` summary of GRIB files that contain probabilities, and so cannot be opened as rain."""

from collections.abc import Iterable
from pathlib import Path

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import attribute_errors_to
from stormgen.rainfall.record import HOUR, format_time
from stormgen.readers.format_detection import detect_reader, find_rain_files
from stormgen.readers.grib import get_product_name, is_probability_file, read_grib
from stormgen.readers.grib_messages import TOTAL_PRECIPITATION, GribMessage, read_messages
from stormgen.readers.nbm import get_threshold
from stormgen.runtime import PathLike

_NAME_AND_UNIT_BY_PARAMETER = {TOTAL_PRECIPITATION: ("precipitation", "mm"), (0, 1, 29): ("snowfall", "m")}


def describe_probabilities(sources: Iterable[PathLike]) -> str:
    """Describe the grid, runs, windows and thresholds of the files, directories or patterns in `sources`."""
    paths = list(dict.fromkeys(path for source in sources for path in find_rain_files(source)))
    messages = [message for path in paths for message in _read_probability_file(path)]
    exceedances = [message for message in messages if get_threshold(message) is not None and message.window]
    with attribute_errors_to(messages[0].path):
        first_message = (exceedances or messages)[0]
        grid = first_message.layout.grid
        run_times = sorted({message.reference_time for message in messages})
        windows = [message.window for message in exceedances if message.window]

    counts = f"{len(paths):,}, with {len(exceedances):,} exceedance probabilities in {len(messages):,} fields"
    rows = [
        ("Product", f"{get_product_name(first_message)}: probabilities in percent, not rain"),
        ("Files", counts),
        ("Grid", str(grid)),
        ("Extent", ",".join(f"{edge:.2f}" for edge in grid.bbox) + " (W,S,E,N)"),
        ("Runs", f"{len(run_times):,}, from {format_time(run_times[0])} to {format_time(run_times[-1])}"),
    ]
    if windows:
        end_times = [end for _, end in windows]
        durations_h = _format_distinct_numbers((end - start) / HOUR for start, end in windows)
        period = f"{format_time(min(end_times))} to {format_time(max(end_times))}"
        rows.append(("Windows", f"{durations_h} h, ending {period}"))
    for parameter in sorted({message.parameter for message in exceedances}):
        name, unit = _NAME_AND_UNIT_BY_PARAMETER.get(parameter, (f"GRIB parameter {parameter}", ""))
        thresholds = _format_distinct_numbers(
            get_threshold(message) or 0 for message in exceedances if message.parameter == parameter
        )
        rows.append(("Exceedance", f"{name} over {thresholds} {unit}".rstrip()))
    return "\n".join(f"{label:<12}{text}" for label, text in rows)


def _read_probability_file(path: Path) -> list[GribMessage]:
    with attribute_errors_to(path):
        messages = read_messages(path) if detect_reader(path) is read_grib else []
        if not is_probability_file(messages):
            raise StormGenError(
                "the other files contain probabilities and it does not; give them separately."
            )
    return messages


def _format_distinct_numbers(numbers: Iterable[float]) -> str:
    return ", ".join(f"{number:g}" for number in sorted(set(numbers)))
