"""Multipliers on rainfall depth: for a warmer climate, and for totals over fixed intervals."""

from stormgen.errors import Parameter, StormGenError

DEFAULT_PERCENT_PER_DEGREE = 7.0
_SINGLE_STEP_EXCESS = 0.13
_STEP_COUNT_EXPONENT = -1.5


def compute_warming_factor(warming_c: float, percent_per_degree: float = DEFAULT_PERCENT_PER_DEGREE) -> float:
    """Return the factor on depths in a climate `warming_c` degrees warmer. The percentage compounds."""
    if not -10 <= warming_c <= 10:
        raise StormGenError(t"{Parameter('warming_c')} is {warming_c:g}; expected -10 to 10 degrees.")
    if not 0 <= percent_per_degree <= 30:
        raise StormGenError(t"{Parameter('percent_per_degree')} is {percent_per_degree:g}; expected 0 to 30.")
    return (1 + percent_per_degree / 100) ** warming_c


def compute_fixed_interval_factor(step_count: float) -> float:
    """Return the ratio of a sliding-window maximum to the maximum over `step_count` fixed intervals.

    The factor is 1 + 0.13 n^-1.5, which is the conventional 1.13 for one interval.
    """
    return 1 + _SINGLE_STEP_EXCESS * step_count**_STEP_COUNT_EXPONENT
