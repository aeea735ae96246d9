"""Convert user-supplied names to labels that file systems and hydrologic models accept."""

import re
import unicodedata
from collections.abc import Iterable

_MAX_NAME_LENGTH = 48
_WINDOWS_DEVICE_PATTERN = r"(?i)con|prn|aux|nul|com\d|lpt\d"


def make_safe_names(names: Iterable[str]) -> list[str]:
    """Return a label for each name, made of ASCII letters, digits, `_` and `-`.

    Labels are unique even when case is ignored. A name that is already a valid label has priority over a
    name that is converted to the same label.
    """
    names = list(names)
    sanitized_names = [_sanitize_name(name) for name in names]
    labels = [""] * len(names)
    used_labels: set[str] = set()
    for index in sorted(range(len(names)), key=lambda index: sanitized_names[index] != names[index]):
        label = sanitized_names[index]
        suffix_number = 2
        while label.lower() in used_labels:
            label = f"{sanitized_names[index]}_{suffix_number}"
            suffix_number += 1
        labels[index] = label
        used_labels.add(label.lower())
    return labels


def _sanitize_name(name: str) -> str:
    decomposed = unicodedata.normalize("NFKD", name)
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    label = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")[:_MAX_NAME_LENGTH] or "unnamed"
    return f"{label}_" if re.fullmatch(_WINDOWS_DEVICE_PATTERN, label) else label
