"""Pool the frequency curves of ensemble members that are alternative versions of the same years."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stormgen.extremes.bootstrap import compute_t_multiplier


def pool_curves(
    tables: Sequence[pd.DataFrame], level_column: str, lower_column: str, upper_column: str
) -> pd.DataFrame:
    """Return the members' geometric mean level, with confidence limits that include the ensemble spread.

    This is Rubin's rule for multiple imputation, applied to logarithms. The variance is the mean
    within-member variance, which more members do not reduce, plus (1 + 1/N) times the between-member
    variance. A row that is NaN for any member is NaN in the result.
    """
    member_count = len(tables)

    def stack_logarithms(column: str) -> np.ndarray:
        return np.log(np.array([table[column] for table in tables], float))

    with np.errstate(divide="ignore", invalid="ignore"):
        log_levels = stack_logarithms(level_column)
        between_variance = (1 + 1 / member_count) * log_levels.var(0, ddof=1)
        between_term = between_variance * compute_t_multiplier(member_count - 1) ** 2
        lower_width = np.sqrt(((stack_logarithms(lower_column) - log_levels) ** 2).mean(0) + between_term)
        upper_width = np.sqrt(((stack_logarithms(upper_column) - log_levels) ** 2).mean(0) + between_term)
    level = np.exp(log_levels.mean(0))
    return pd.DataFrame(
        {
            level_column: level,
            lower_column: level * np.exp(-lower_width),
            upper_column: level * np.exp(upper_width),
        }
    )


def pool_tables(
    tables: Sequence[pd.DataFrame], curve_columns: Sequence[tuple[str, str, str]]
) -> pd.DataFrame:
    """Combine frequency tables, pooling each (level, lower, upper) triple in `curve_columns`.

    The other columns of a row come from the member with the median level of the first curve.
    """
    first_level_column = curve_columns[0][0]
    member_order = np.argsort([table[first_level_column] for table in tables], 0)
    median_members = member_order[len(tables) // 2]
    rows = [tables[member].iloc[[row_index]] for row_index, member in enumerate(median_members)]
    pooled = pd.concat(rows, ignore_index=True).assign(members=len(tables))
    for columns in curve_columns:
        pooled[list(columns)] = pool_curves(tables, *columns)
    return pooled
