"""The elements that make up a section of the report. A plain string is a paragraph."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import matplotlib as mpl
from matplotlib.figure import Figure

from stormgen.report.page import encode_data_url, encode_image_url
from stormgen.study_results.verdicts import Verdict

MAX_TABLE_ROWS = 10


@dataclass(frozen=True)
class Image:
    data_url: str
    caption: str

    @classmethod
    def from_figure(cls, figure: Figure, caption: str) -> Self:
        """Embed a figure as SVG, which prints at any resolution."""
        buffer = io.BytesIO()
        # A fixed salt and no date make the page identical for identical results.
        with mpl.rc_context({"svg.hashsalt": "stormgen"}):
            figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
        return cls(encode_data_url(buffer.getvalue(), "image/svg+xml"), caption)

    @classmethod
    def from_file(cls, path: Path, caption: str) -> Self:
        """Embed a PNG or GIF file unchanged."""
        return cls(encode_image_url(path), caption)


class Cell(NamedTuple):
    """A table cell or heading with `notes` below its `text`. A flagged cell is shaded."""

    text: str
    notes: tuple[str, ...] = ()
    is_flagged: bool = False


@dataclass(frozen=True)
class Table:
    """`columns` maps headings to formatted cells. `source_file` is relative to the output directory.

    The first `label_column_count` columns hold text, and are aligned left.
    """

    caption: str
    columns: Mapping[Any, Sequence[object]]
    source_file: str | None = None
    is_highlighted: Sequence[bool] = ()
    label_column_count: int = 1


@dataclass(frozen=True)
class BulletList:
    """A list of sentences. One with a `heading` is displayed in a box, if `is_callout`."""

    items: Sequence[str]
    heading: str = ""
    is_callout: bool = True


@dataclass(frozen=True)
class VerdictList:
    verdicts: Sequence[Verdict]


@dataclass(frozen=True)
class SignatureBlock:
    """`names` maps each role to a name, which is "" if it is to be written by hand."""

    names: Mapping[str, str]


class Card(NamedTuple):
    """One headline value."""

    label: str
    number: str
    unit: str
    note: str


@dataclass(frozen=True)
class CardGrid:
    cards: Sequence[Card]


@dataclass(frozen=True)
class CodeBlock:
    text: str


type Element = str | Image | Table | BulletList | VerdictList | SignatureBlock | CardGrid | CodeBlock
