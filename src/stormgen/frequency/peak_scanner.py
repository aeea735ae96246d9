"""Locate the peak of each storm of one duration.

The rule is RainyDay's. At each hour, total the last `duration` hours in every position and take the maximum.
That total is a storm's peak unless a larger one ends within the following `wait_hours`.
"""

from bisect import bisect_left, bisect_right

from stormgen.rainfall.record import Depths

TRACE_MM = 0.01  # Totals that differ by less than this are tied, and the earlier one is the peak.
_MAX_HOUR_INDEX = 2**62  # Represents an infinite hour index as an integer.


class PeakScanner:
    """An incremental scan of two lists that grow by one row for each wet or partly missing hour.

    `hour_indices` holds each row's index in the record. `totals` holds cumulative basin depths by position,
    and has one extra element at its start. The current storm begins at `first_row`, which is the hour
    `start_index`. Its largest total so far is `peak_mm`, and ends with `peak_row`.
    """

    def __init__(self, duration: int, wait_hours: int, start_index: int, min_peak_mm: float) -> None:
        self.duration = duration
        self.wait_hours = wait_hours
        self.min_peak_mm = min_peak_mm
        self.reset(start_index)

    def reset(self, start_index: int) -> None:
        """Search for the next storm from the hour `start_index` on."""
        self.start_index = start_index
        self.peak_mm = 0.0
        self.first_row = 0
        self.peak_row = 0
        self._next_row = 0
        self._upper_bound_mm = 0.0

    def find_window_start(self, hour_indices: list[int], row: int) -> int:
        """Return the first row of the window that ends with `row`. No window overlaps the previous storm."""
        return bisect_right(hour_indices, hour_indices[row] - self.duration, self.first_row, row)

    def compute_window_totals(self, hour_indices: list[int], totals: list[Depths], row: int) -> Depths:
        """Return the depth in each position over the window that ends with `row`."""
        return totals[row + 1] - totals[self.find_window_start(hour_indices, row)]

    def advance_to_peak(
        self, hour_indices: list[int], totals: list[Depths], summed_maxima_mm: list[float], stop_index: float
    ) -> bool:
        """Scan the new rows, given that all hours before `stop_index` have been added.

        `summed_maxima_mm` is indexed like `totals`, and accumulates each hour's maximum over the positions.
        Return True if the peak is final and the hour after its waiting period is known.
        """
        for row in range(self._next_row or bisect_left(hour_indices, self.start_index), len(hour_indices)):
            if not self.peak_mm:
                self.first_row = row
            elif hour_indices[row] >= hour_indices[self.peak_row] + self.wait_hours:
                break
            self._next_row = row + 1
            # Most windows are skipped, because the hourly maxima show that they cannot exceed the peak.
            start_row = self.find_window_start(hour_indices, row)
            self._upper_bound_mm = min(
                self._upper_bound_mm + summed_maxima_mm[row + 1] - summed_maxima_mm[row],
                summed_maxima_mm[row + 1] - summed_maxima_mm[start_row],
            )
            if self._upper_bound_mm <= self.peak_mm + TRACE_MM / 2:
                continue
            window_totals = totals[row + 1] - totals[start_row]
            max_total_mm = window_totals.item(window_totals.argmax())  # For short rows, faster than max().
            self._upper_bound_mm = max_total_mm
            if max_total_mm > self.peak_mm + TRACE_MM:
                self.peak_row = row
                self.peak_mm = max_total_mm

        # Keep the latest start that yields the same storms, so that equivalent scans have equal starts.
        if not self.peak_mm:
            self.start_index = max(self.start_index, int(min(stop_index, _MAX_HOUR_INDEX)))
            return False
        self.start_index = hour_indices[self.first_row]
        return hour_indices[self.peak_row] + self.wait_hours + 1 < stop_index
