"""The files that list a record's radar artefacts: a table, or maps."""

from collections.abc import Iterable
from pathlib import Path

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Artefacts
from stormgen.runtime import write_csv

_FIGURE_DPI = 110


def validate_artefact_paths(paths: Iterable[Path]) -> None:
    """Raise unless `write_artefacts` supports the suffix of each of `paths`."""
    for path in paths:
        if path.suffix.lower() not in (".csv", ".pdf", ".png"):
            raise StormGenError(
                t"{Parameter('artefacts_out', str(path))} is neither a table nor an image; "
                t"end it in .csv, .pdf or .png."
            )


def write_artefacts(artefacts: Artefacts, path: Path) -> None:
    """Write the table as .csv, maps of every artefact as .pdf, or maps of the wettest twelve as .png."""
    if path.suffix.lower() == ".csv":
        write_csv(artefacts.table, path)
        return
    from matplotlib.backends.backend_pdf import PdfPages  # Matplotlib is slow to import.

    from stormgen.plotting.artefacts import ARTEFACTS_PER_FIGURE, plot_artefacts

    if path.suffix.lower() == ".png":
        plot_artefacts(artefacts).savefig(path, dpi=_FIGURE_DPI)
        return
    with PdfPages(path) as pages:
        for start_index in range(0, max(1, len(artefacts)), ARTEFACTS_PER_FIGURE):
            pages.savefig(plot_artefacts(artefacts, start_index))
