"""The sizes of the paper's transformer, which both recipes take as settings."""

from typing import Any

from stormgen.errors import StormGenError

PAPER_SIZES = {"width": 128, "layers": 6, "heads": 4, "guess_layers": 2, "evaluations": 64}
"""Those of Methods S4, apart from `guess_layers`, which it does not give. `evaluations` counts steps."""


def pop_sizes(settings: dict[str, Any], **defaults: int) -> dict[str, int]:
    """Remove the sizes from `settings` and return them. Absent ones come from `defaults`, or the paper."""
    sizes = {name: settings.pop(name, default) for name, default in (PAPER_SIZES | defaults).items()}
    if min(sizes.values()) < 1 or sizes["width"] % sizes["heads"] != 0:
        raise StormGenError(
            f"The paper's transformer cannot have {sizes}; expected sizes of at least 1, and a width that is "
            "a multiple of heads."
        )
    return sizes
