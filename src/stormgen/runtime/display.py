"""Text, HTML and figure representations of results, for the Python prompt and for notebooks."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from stormgen.plot_backend import load_plot_backend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type DisplayParts = Sequence[str | pd.DataFrame]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


_TABLE_OPTIONS: dict[str, Any] = {
    "index": False,
    "na_rep": "",
    "max_rows": 30,
    "float_format": _format_number,
}


def format_text(parts: DisplayParts) -> str:
    """Return paragraphs and tables as plain text."""
    return "\n".join(part if isinstance(part, str) else part.to_string(**_TABLE_OPTIONS) for part in parts)


def format_html(parts: DisplayParts) -> str:
    """Return paragraphs and tables as HTML, with all text escaped."""
    fragments = []
    for part in parts:
        if isinstance(part, str):
            fragments.append(f'<pre style="white-space: pre-wrap">{escape(part)}</pre>')
        else:
            fragments.append(part.to_html(border=0, **_TABLE_OPTIONS))
    # These classes stop Jupyter from typesetting a name such as $a$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(fragments)}</div>'


class Displayable:
    """Base class that derives `__repr__` and `_repr_html_` from `get_display_parts`.

    A dataclass must be declared with `repr=False` to inherit this `__repr__`.
    """

    def get_display_parts(self) -> DisplayParts:
        """Return the paragraphs and tables that summarize this result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return format_text(self.get_display_parts())

    def _repr_html_(self) -> str:
        return format_html(self.get_display_parts())


def plot(result: object, which: str | None = None, **options: Any) -> Figure:
    """Return a Matplotlib figure of this result. See `stormgen.plot`."""
    return load_plot_backend()(result, which, **options)


@xr.register_dataset_accessor("stormgen")
@xr.register_dataarray_accessor("stormgen")
class StormGenAccessor:
    """Provides `.stormgen.plot()` on rain, storm sets, basin series, floods and Atlas 14 tables."""

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    def plot(self, **options: Any) -> Figure:
        """Return a Matplotlib figure of this array or dataset. See `stormgen.plot`."""
        return plot(self._data, **options)
