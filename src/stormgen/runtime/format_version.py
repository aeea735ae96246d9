"""The check that every versioned file format shares."""

from stormgen.errors import StormGenError


def check_format_version(source: object, version: int, max_version: int) -> None:
    """Refuse a file whose format `version` is above `max_version`, the newest that this release reads.

    `source` names the file in the message.
    """
    if version > max_version:
        raise StormGenError(
            f"{source} has format version {version}, from a newer StormGen; "
            f"this release reads up to {max_version}, so upgrade StormGen."
        )
