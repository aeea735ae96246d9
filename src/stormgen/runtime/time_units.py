"""The length of the year in which record lengths and annual rates are expressed."""

HOURS_PER_YEAR = 8766
"""A mean year of 365.25 days."""
