"""The registry through which result objects reach `stormgen.plot` without importing it.

Figures are drawn in a layer above the results that they show. The top-level package registers the plotting
function by name, so Matplotlib is not imported until the first figure is requested.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

_backend_name = ""


def register_plot_backend(name: str) -> None:
    """Register the function that draws results, as "package.module:function"."""
    global _backend_name
    _backend_name = name


def load_plot_backend() -> Callable[..., Any]:
    """Import and return the registered function."""
    return resolve_name(_backend_name)
