"""A self-contained HTML page of paragraphs, images and tables. All text is escaped."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from stormgen import __version__

type PageElement = str | Path | pd.DataFrame
"""A paragraph, a PNG or GIF file to embed, or a table."""


def write_page(path: Path, title: str, sections: Mapping[str, Sequence[PageElement]]) -> None:
    """Write a page whose `sections` map each heading to its elements, in order."""
    context_by_heading = {
        heading: [_build_element_context(element) for element in elements]
        for heading, elements in sections.items()
    }
    render_template("page.html", path, title=title, sections=context_by_heading, version=__version__)


def _build_element_context(element: PageElement) -> dict[str, str]:
    match element:
        case pd.DataFrame():
            return {"table": element.to_html(index=False, border=0, na_rep="", float_format="{:.4g}".format)}
        case Path():
            return {"image": encode_image_url(element), "name": element.stem}
        case _:
            return {"text": element}


def save_figure(figure: Figure, output_directory: Path, name: str) -> Path:
    """Write `figure` as NAME.png and return its path, which is a `PageElement`."""
    path = output_directory / f"{name}.png"
    figure.savefig(path, dpi=100)
    return path


def render_template(template_name: str, path: Path, **context: Any) -> None:
    """Render a file of the templates directory with the variables in `context`, and write it to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stormgen.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    path.write_text(environment.get_template(template_name).render(context), encoding="utf-8")


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return a `data:` URL that contains `content`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_image_url(path: Path) -> str:
    """Return a `data:` URL that contains the PNG or GIF file at `path`."""
    return encode_data_url(path.read_bytes(), f"image/{path.suffix[1:]}")
