"""Determine whether a file of external peaks belongs to the storms that a study now selects.

Every selection reuses the same member numbers. A file that was filled in from the selection's template names
its selection. For any other, the output directory records when each selection was first made: peaks saved
before then may belong to other storms.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from stormgen.errors import StormGenError
from stormgen.flood.csv_quantities import read_text_table
from stormgen.study.selection_steps import (
    SELECTION_ID_COLUMN,
    ExternalModelChecksums,
    ExternalModelInputs,
    format_selection_id,
)

HISTORY_FILE = "selections.json"


class SelectionHistory:
    """The selections made in one output directory.

    `previous_selection` and `previous_pairing` are the stored results of the steps `selection` and
    `own-model` in `output_directory`, or empty.
    """

    def __init__(
        self,
        output_directory: Path,
        previous_selection: Mapping[str, Any],
        previous_pairing: Mapping[str, Any],
    ) -> None:
        self._previous_pairing = previous_pairing
        self._timestamp_by_checksum: dict[str, float] = {}
        with suppress(OSError, ValueError, TypeError):
            self._timestamp_by_checksum = dict(json.loads((output_directory / HISTORY_FILE).read_bytes()))
        # StormGen 0.3.0 wrote no history, and named this field `storms`.
        if checksum := previous_selection.get("storms_checksum", previous_selection.get("storms")):
            self._timestamp_by_checksum.setdefault(checksum, 0)

    def add_selection(self, checksum: str) -> None:
        self._timestamp_by_checksum.setdefault(checksum, time.time())

    def verify_peaks(self, inputs: ExternalModelInputs) -> bool:
        """Return True if the peaks are for the selected storms, and False if that cannot be determined.

        Raises StormGenError if they are for an earlier selection.
        """
        checksums = ExternalModelChecksums.from_inputs(inputs)
        table = read_text_table(inputs.peaks.path)
        identifiers = {str(cell).strip() for cell in table.get(SELECTION_ID_COLUMN, ())}
        if any(identifier.startswith(format_selection_id("")) for identifier in identifiers):
            is_current = identifiers == {format_selection_id(checksums.storms)}
        elif self._previous_pairing.get("peaks") == checksums.peaks:
            is_current = self._previous_pairing.get("storms") == checksums.storms
        else:
            is_current = inputs.peaks.path.stat().st_mtime >= self._timestamp_by_checksum[checksums.storms]
            if not is_current and len(self._timestamp_by_checksum) == 1:
                return False
        if not is_current:
            raise StormGenError(
                f"{inputs.peaks.path.name} holds the peaks of an earlier selection, and this study selects "
                "other storms; undo the change, or remove `peaks` until your model has run the new ones."
            )
        return True

    def write(self, directory: Path) -> None:
        if self._timestamp_by_checksum:
            (directory / HISTORY_FILE).write_text(json.dumps(self._timestamp_by_checksum, indent=1), "utf-8")
