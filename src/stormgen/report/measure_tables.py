"""Format the summary of a verification as tables with a row for each measure and a column for each set."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stormgen.verification.tables import Tables

INTERVAL_NOTE = "Parentheses hold 90% confidence intervals; a dash marks a value that cannot be computed."
_UNDEFINED = "–"


def format_measure_table(
    summary: pd.DataFrame, labels: Mapping[str, str], set_names: Sequence[str]
) -> pd.DataFrame:
    """Tabulate the measures in `labels` that any of the sets has. A set that lacks one gets a dash."""
    cells = _format_cells(summary)
    rows = []
    for measure, label in labels.items():
        if any((name, measure) in cells for name in set_names):
            rows.append([label, *(cells.get((name, measure), _UNDEFINED) for name in set_names)])
    return pd.DataFrame(rows, columns=["Measure", *set_names])


def format_comparison_table(
    summary: pd.DataFrame, labels: Mapping[str, str], primary_name: str, baseline_names: Sequence[str]
) -> pd.DataFrame:
    """Tabulate the comparisons of one set with each baseline.

    The keys of `labels` are prefixes, which a baseline's name completes to the name of a measure.
    """
    cells = _format_cells(summary)
    rows = [
        [label, *(cells[primary_name, prefix + name] for name in baseline_names)]
        for prefix, label in labels.items()
    ]
    return pd.DataFrame(rows, columns=["Measure", *baseline_names])


def describe_table_files(tables: Tables) -> str:
    return f"In the directory of this page: {', '.join(f'{name}.csv' for name in tables)}."


def _format_cells(summary: pd.DataFrame) -> dict[tuple[str, str], str]:
    """Return the text of each estimate, by (set, measure)."""
    return {
        (row.set, row.measure): _format_estimate(row.estimate, row.lower, row.upper)
        for row in summary.itertuples(index=False)
    }


def _format_estimate(estimate: float, lower: float, upper: float) -> str:
    if not np.isfinite(estimate):
        return _UNDEFINED
    if not np.isfinite(lower):
        return f"{estimate:.3g}"
    return f"{estimate:.3g} ({lower:.3g} to {upper:.3g})"
