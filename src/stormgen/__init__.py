"""Learn the storms of a short rainfall record and generate new ones."""

import lazy_loader

from stormgen.plot_backend import register_plot_backend

__version__ = "0.4.1"

# The names in `__init__.pyi` are imported on first use, so `stormgen --help` loads neither xarray nor torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_plot_backend("stormgen.plot_dispatch:plot")
